"""The DeepSpeed ZeRO back end, which computes the same updates as one process. Only a DeepSpeed launch imports it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import deepspeed
from deepspeed import utils
from torch import Tensor
from torch.nn import functional as F

from ncenet.runtime import collectives
from ncenet.training.ddp import MOMENTUM, Backend


class Zero(Backend):
    """Trains under ZeRO. Weights stay float32, as DeepSpeed's own half precision would also apply to the losses."""

    @contextmanager
    def whole(self) -> Iterator[None]:
        with deepspeed.zero.GatheredParameters(list(self._weights.values())):
            yield

    def weights(self) -> dict[str, Tensor]:
        full_weight = utils.safe_get_full_fp32_param
        return {name: full_weight(weight).detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    def momentum(self) -> dict[str, Tensor]:
        return {name: utils.safe_get_full_optimizer_state(w, MOMENTUM).cpu() for name, w in self._with_momentum()}

    def _set_momentum(self, momentum: Mapping[str, Tensor]) -> None:
        for name, weight in self._with_momentum():
            # ZeRO-3's full-tensor setter fails unless the size is a multiple of the number of ranks.
            if hasattr(weight, "ds_id"):
                size, flat = weight.ds_tensor.numel(), momentum[name].flatten()  # type: ignore[attr-defined]
                part = flat[collectives.rank() * size :][:size]
                utils.safe_set_local_optimizer_state(weight, F.pad(part, (0, size - len(part))), MOMENTUM)
            else:
                utils.safe_set_full_optimizer_state(weight, momentum[name], MOMENTUM)
