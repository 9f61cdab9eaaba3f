"""Every exchange between ranks. On one process, each is the identity."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ncenet.errors import NcenetError

Result = TypeVar("Result")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@dataclass(frozen=True)
class Rows:
    """This rank's part of `total` rows, such as the images of a global batch. Parts differ in size by at most one."""

    total: int
    rank: int = field(default_factory=rank)
    ranks: int = field(default_factory=world_size)

    def of(self, rank: int) -> slice:
        return slice(self.total * rank // self.ranks, self.total * (rank + 1) // self.ranks)

    @property
    def own(self) -> slice:
        return self.of(self.rank)

    def positions(self, device: torch.device) -> Tensor:
        """Where this rank's rows lie among all of them."""
        return torch.arange(self.own.start, self.own.stop, device=device)

    def gather(self, rows: Tensor, dim: int = 0) -> Tensor:
        """Every rank's rows along `dim`, in order. Gradients flow back to the rank that owns each row."""
        if self.ranks == 1:
            return rows
        return _Gather.apply(rows.movedim(dim, 0), self).movedim(0, dim)

    def mean(self, losses: Tensor) -> Tensor:
        """From [..., own rows] to a scalar whose average over ranks, which DDP takes, is the mean of all rows."""
        return losses.mean() * (losses.shape[-1] * self.ranks / self.total)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, rows: Rows) -> Tensor:
        ctx.own = rows.own
        padded = own.new_zeros((-(-rows.total // rows.ranks), *own.shape[1:]))
        padded[: len(own)] = own
        parts = [torch.empty_like(padded) for _ in range(rows.ranks)]
        dist.all_gather(parts, padded)
        return torch.cat([part[: rows.of(rank).stop - rows.of(rank).start] for rank, part in enumerate(parts)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient[ctx.own], None


def average(values: Tensor) -> Tensor:
    """The mean over ranks, without gradients."""
    values = values.detach() / world_size()
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Do `work` once. Every rank gets its result, or its refusal."""
    if world_size() == 1:
        return work()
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
