"""Every exchange between ranks, apart from the gradients that DDP and ZeRO average. One process skips them all."""

import gc
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # A later import would keep the group alive in its default arguments.
from torch import Tensor

from ncenet.errors import NcenetError
from ncenet.runtime.first_rank import is_alone
from ncenet.runtime.transfers import upload

Result = TypeVar("Result")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() and not is_alone() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() and not is_alone() else 1


def ranks_by_node() -> list[int]:
    """Return how many ranks each machine has. Launchers give one machine's ranks consecutive numbers."""
    first = all_gather(rank() == 0 or os.environ.get("LOCAL_RANK") == "0")
    return np.diff([*np.flatnonzero(first), len(first)]).tolist()


@dataclass(frozen=True)
class Rows:
    """How some rows, such as the images of a global batch, are divided between ranks. A rank may have none."""

    counts: tuple[int, ...]
    rank: int = field(default_factory=rank)

    @classmethod
    def even(cls, total: int) -> Self:
        return cls(_shares(total, world_size()))

    @classmethod
    def by_node(cls, identities: np.ndarray, nodes: Sequence[int]) -> tuple[np.ndarray, Self]:
        """Return an order of the rows and its division, such that a row always goes to the same machine.

        `identities` are random integers, one for each row, and `nodes` is `ranks_by_node()`.
        """
        homes = np.repeat(np.arange(len(nodes)), nodes)[identities % np.uint64(sum(nodes))]
        totals = np.bincount(homes, minlength=len(nodes)).tolist()
        counts = (count for total, ranks in zip(totals, nodes, strict=True) for count in _shares(total, ranks))
        return np.argsort(homes, kind="stable"), cls(tuple(counts))

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def own(self) -> slice:
        start = sum(self.counts[: self.rank])
        return slice(start, start + self.counts[self.rank])

    def positions(self, device: torch.device) -> Tensor:
        """Return the indices of this rank's rows among all rows."""
        return torch.arange(self.own.start, self.own.stop, device=device)

    def gather(self, rows: Tensor, dim: int = 0) -> Tensor:
        """Concatenate every rank's rows along `dim`. Gradients flow back to the rank that owns each row."""
        if len(self.counts) == 1:
            return rows
        return _Gather.apply(rows.movedim(dim, 0), self).movedim(0, dim)

    def mean(self, losses: Tensor) -> Tensor:
        """Reduce [..., own rows] to a scalar. Its average over ranks, which DDP and ZeRO take, is the global mean."""
        return losses.sum() * (len(self.counts) / (self.total * math.prod(losses.shape[:-1])))


def _shares(total: int, parts: int) -> tuple[int, ...]:
    return tuple(total * (part + 1) // parts - total * part // parts for part in range(parts))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, rows: Rows) -> Tensor:
        ctx.own = rows.own
        most = max(rows.counts)
        padded = own.new_zeros((most, *own.shape[1:]))
        padded[: len(own)] = own
        gathered = own.new_empty((len(rows.counts) * most, *own.shape[1:]))
        dist.all_gather(list(gathered.tensor_split(world_size())), padded)
        if len(gathered) == rows.total:
            return gathered
        real = np.flatnonzero(np.arange(most) < np.array(rows.counts)[:, None])
        return gathered[upload(real, own.device)]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient[ctx.own], None


def average(values: Tensor) -> Tensor:
    """Return the mean over ranks, without gradients."""
    values = values.detach() / world_size()
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def maximum(*values: float) -> list[float]:
    """Return each value's maximum over ranks, so that all ranks decide alike from a clock or a signal."""
    if world_size() == 1:
        return list(values)
    result = torch.tensor(values, dtype=torch.float64, device="cuda" if dist.get_backend() == "nccl" else "cpu")
    dist.all_reduce(result, dist.ReduceOp.MAX)
    return result.tolist()


def barrier() -> None:
    maximum(0)


def destroy_group() -> None:
    """Destroy the process group and collect it. A thread of it that frees a tensor during exit would abort Python."""
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()


def all_gather(value: Result) -> list[Result]:
    """Return each rank's `value`, which should be small."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def broadcast_result(work: Callable[[], Result]) -> Result:
    """Run `work` on the first rank, and give every rank its result or its `NcenetError`."""
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except NcenetError as error:
            outcome[1] = str(error)
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise NcenetError(outcome[1])
    return outcome[0]
