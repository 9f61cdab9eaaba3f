"""A session's weights and training state as safetensors files. All ranks call these functions together."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ncenet.errors import NcenetError
from ncenet.files import publish
from ncenet.runs import migrations
from ncenet.runs.store import CHECKPOINT, MODEL, UNCHANGED_MODEL, RunStore, reading
from ncenet.runtime.first_rank import on_first_rank

Weights = dict[str, Tensor]
Info = dict[str, Any]  # A model's kept epoch, its validation accuracy, and the classes that each session added.


@dataclass
class Checkpoint:
    """All that a session needs to resume from `step`."""

    step: int = 0
    begun_epochs: int = 0
    validated_epoch: int = 0
    best_epoch: int = 0
    best_accuracy: float | None = None
    scaling: dict[str, float] = field(default_factory=dict)
    tensors: dict[str, Mapping[str, Tensor]] = field(default_factory=dict)  # "weights", "momentum" and "best"


@on_first_rank
def save_model(store: RunStore, session: int, weights: Mapping[str, Tensor] | None, info: Info) -> None:
    """Save a session's model. Without `weights`, it refers to those of the session before."""
    if weights is None:
        info = info | {"weights_of": model_info(store, session - 1)["weights_of"]}
        publish(store.session_file(session, UNCHANGED_MODEL), json.dumps(info).encode())
    else:
        _save(store.session_file(session, MODEL), weights, info)
    store.delete_used_checkpoints()


@on_first_rank
def model_info(store: RunStore, session: int) -> Info:
    """Return what was saved beside a session's weights. `weights_of` is the session whose file holds them."""
    if (path := store.session_file(session, UNCHANGED_MODEL)).exists():
        with reading(path):
            info = json.loads(path.read_bytes())
            if info["weights_of"] not in range(session):
                raise ValueError("weights_of is not an earlier session")
            return info | {"classes": list(info["classes"])}
    with reading(store.session_file(session, MODEL)) as path, safetensors.safe_open(path, "pt") as file:
        return migrations.model_info(json.loads(file.metadata()["ncenet"]), session) | {"weights_of": session}


@on_first_rank
def load_weights(store: RunStore, session: int) -> Weights:
    with reading(store.session_file(model_info(store, session)["weights_of"], MODEL)) as path:
        return _load(path)[0]


@on_first_rank
def save_checkpoint(store: RunStore, session: int, state: Checkpoint) -> None:
    info = dict(vars(state))
    flat = {f"{group}/{name}": tensor for group, part in info.pop("tensors").items() for name, tensor in part.items()}
    _save(store.session_file(session, CHECKPOINT), flat, info)


@on_first_rank
def load_checkpoint(store: RunStore, session: int) -> Checkpoint:
    """Return a session's saved state, or that of a session that has not begun."""
    with reading(store.session_file(session, CHECKPOINT), "Delete it to train this session from its start.") as path:
        flat, info = _load(path) if path.exists() else ({}, {})
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in flat.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        return Checkpoint(**info, tensors=dict(groups))


def _save(path: Path, tensors: Mapping[str, Tensor], info: Info) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    if not all(tensor.isfinite().all() for tensor in on_cpu.values()):
        raise NcenetError(
            f"The weights are not finite, so {path} was not written. Start a new run with a lower learning rate."
        )
    publish(path, safetensors.torch.save(on_cpu, {"ncenet": json.dumps(info)}))


def _load(path: Path) -> tuple[Weights, Info]:
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        # The library's tensors keep the file mapped, and Windows cannot replace or delete a mapped file.
        return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["ncenet"])
