"""Weights and training state as safetensors files.

All ranks call these functions together. Only the first touches the files, so the others need not see the run folder.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ncenet.errors import NcenetError, brief
from ncenet.files import publish
from ncenet.runtime.collectives import on_first_rank

Weights = dict[str, Tensor]


@dataclass
class Checkpoint:
    """All that a session needs to go on from `step`."""

    step: int = 0
    begun_epochs: int = 0
    validated_epoch: int = 0
    best_epoch: int = 0
    best_accuracy: float | None = None
    scaling: dict[str, float] = field(default_factory=dict)
    tensors: dict[str, Mapping[str, Tensor]] = field(default_factory=dict)  # "weights", "momentum" and "best"


def save_model(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    on_first_rank(lambda: _save(path, tensors, about))


def load_model(path: Path) -> tuple[Weights, dict[str, Any]]:
    return on_first_rank(lambda: _load(path, "Restore it from a copy."))


def save_checkpoint(path: Path, state: Checkpoint) -> None:
    about = dict(vars(state))
    flat = {f"{group}/{name}": tensor for group, part in about.pop("tensors").items() for name, tensor in part.items()}
    save_model(path, flat, about)


def load_checkpoint(path: Path) -> Checkpoint:
    """The state in `path`, or that of a session that has not begun."""
    remedy = "Delete it to train this session from its start."
    flat, about = on_first_rank(lambda: _load(path, remedy) if path.exists() else ({}, {}))
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in flat.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return Checkpoint(**about, tensors=dict(groups))


def _save(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    if not all(tensor.isfinite().all() for tensor in on_cpu.values()):
        raise NcenetError(
            f"The weights are not finite, so {path} was not written. Start a new run with a lower learning rate."
        )
    publish(path, safetensors.torch.save(on_cpu, {"ncenet": json.dumps(about)}))


def _load(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            # The library's tensors keep the file mapped, and Windows cannot replace or delete a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in names}
            return tensors, json.loads((file.metadata() or {})["ncenet"])
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise NcenetError(f"{path} is missing or damaged ({brief(error)}). {remedy}") from error
