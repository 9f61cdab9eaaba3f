"""Reading the run formats of earlier releases. No other module knows that they exist.

Each function takes what a file holds and returns it in today's form. Reading never rewrites a file, so one folder can
hold sessions of several formats.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ncenet.config import Config
from ncenet.runs.metadata import FORMAT, RunMetadata

Fields = dict[str, Any]

# What a run was trained with if its config lacks the key. These never change, whatever today's defaults are.
_STAGE = {"schedule": "cosine", "step_epochs": 0, "encoder_gradient": 1}
_ADDED_KEYS = {"chunk_size": 0, "compile": False}
_ADDED_TO_SECTIONS: dict[str, Fields] = {
    "backbone": {"frame": "centre", "pixels": "stored", "augmentation": "crop"},
    "base": _STAGE | {"seed": None},
    "incremental": _STAGE,
    "ncrl": {"threshold": None, "prototypes": "commonalities", "prototype_count": 100},
    "bckd": {"loss": "both"},
    "cache": {"resident_gb": None},
    "discovery": {"count": "estimate", "min_images": 8},
    "evaluation": {"seeds": 1},
}
_ARRAY_NAMES = {
    r"^modes\.": "prototypes.",
    r"^spread\.": "covariance.",
    r"^frozen\.": "frozen_covariance.",
    r"\.covariance$": ".matrix",
    r"\.freedom$": ".degrees_of_freedom",
    r"^floor$": "outlier_threshold",
}


def metadata(fields: Fields) -> Fields:
    """run.json of formats 1 and 2 lacks the keys that were added after its release."""
    if fields["format"] == FORMAT:
        return fields
    config = _ADDED_KEYS | fields["config"]
    config |= {name: added | config.get(name, {}) for name, added in _ADDED_TO_SECTIONS.items()}
    # Before 0.6.0, every backbone gave its class token and the mean of all its other tokens, registers included.
    class_token_only = _started_before(6, dict(fields["versions"]))
    return fields | {"format": FORMAT, "config": config, "class_token_only": class_token_only}


def edit_log(fields: Fields) -> Fields:
    """catalogue.json of format 2 calls a session's outliers "strays"."""
    steps = [{"outliers" if key == "strays" else key: step[key] for key in step} for step in fields["steps"]]
    return fields | {"format": FORMAT, "steps": steps}


def thumbnails(entries: list[Fields]) -> list[Fields]:
    """gallery.json of format 2 calls an outlier a "stray"."""
    return [entry | {"kind": "outlier"} if entry["kind"] == "stray" else entry for entry in entries]


def catalogue_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """catalogue.safetensors of format 2 has other names for its arrays."""
    for old, new in _ARRAY_NAMES.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays


def model_info(info: Fields, session: int) -> Fields:
    """A model of format 1 does not record how many classes each session added."""
    return {"classes": [0] * (session + 1)} | info


def under_started_name(config: Config, started: Config) -> Config:
    """Up to 0.6.0, the default method was `ncenet` with no incremental epochs, which trains what `frozen` does.

    Repeating the command of such a run must continue it, so `config` takes that run's name for the method.
    """
    if config.method == "frozen" and _is_untrained_ncenet(started):
        return config.model_copy(update={"method": started.method, **started.method_sections})
    return config


def make_comparable(runs: Sequence[RunMetadata]) -> None:
    """Change the metadata of older runs in memory, so that `compare` groups them with newer ones."""
    # Before 0.4.0, a run did not record its benchmark. Any run on the same data has it.
    benchmarks = {run.data_checksum: run.benchmark for run in runs if run.benchmark}
    for run in runs:
        run.benchmark = benchmarks.get(run.data_checksum, "")
    # Old default runs count as `frozen`, unless the user has both with one seed and so means to tell them apart.
    frozen = {(run.config.seed, run.data_checksum) for run in runs if run.config.method == "frozen"}
    old = [run for run in runs if _is_untrained_ncenet(run.config) and _started_before(7, run.versions)]
    if not any((run.config.seed, run.data_checksum) in frozen for run in old):
        for run in old:
            run.config = run.config.model_copy(update={"method": "frozen"})


def _is_untrained_ncenet(config: Config) -> bool:
    return config.method == "ncenet" and not config.incremental.epochs


def _started_before(minor: int, versions: Mapping[str, str]) -> bool:
    """Return whether the run was started by a release before 0.`minor`."""
    return versions.get("ncenet", "").startswith(tuple(f"0.{earlier}." for earlier in range(minor)))
