"""DeepSpeed ZeRO, held to the same mathematics as one process. Imported only by a DeepSpeed launch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import deepspeed
from deepspeed import utils
from torch import Tensor
from torch.nn import functional as F

from ncenet.runtime import collectives
from ncenet.training.ddp import MOMENTUM, Backend


class Zero(Backend):
    """Weights stay float32 for DeepSpeed: its own half precision would reach the losses."""

    @contextmanager
    def whole(self) -> Iterator[None]:
        with deepspeed.zero.GatheredParameters(list(self._weights.values())):
            yield

    def weights(self) -> dict[str, Tensor]:
        whole = utils.safe_get_full_fp32_param
        return {name: whole(weight).detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    def momentum(self) -> dict[str, Tensor]:
        return {name: utils.safe_get_full_optimizer_state(w, MOMENTUM).cpu() for name, w in self._with_momentum()}

    def _set_momentum(self, momentum: Mapping[str, Tensor]) -> None:
        for name, weight in self._with_momentum():
            if hasattr(weight, "ds_id"):  # ZeRO-3's setter for whole tensors fails unless the ranks divide their size.
                size, flat = weight.ds_tensor.numel(), momentum[name].flatten()  # type: ignore[attr-defined]
                part = flat[collectives.rank() * size :][:size]
                utils.safe_set_local_optimizer_state(weight, F.pad(part, (0, size - len(part))), MOMENTUM)
            else:
                utils.safe_set_full_optimizer_state(weight, momentum[name], MOMENTUM)
