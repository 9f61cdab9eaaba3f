"""Building ncenet's DeepSpeed config from the launcher's settings. Only a DeepSpeed launch imports this module."""

import os
import warnings
from typing import Any

import deepspeed
import torch
from accelerate import DeepSpeedPlugin
from deepspeed import utils

from ncenet.errors import NcenetError, brief

BUCKET_ELEMENTS = 2**24  # DeepSpeed's default would allocate 2 GB for each bucket.
# Maps each launcher setting that would change the result to its allowed values, and to advice for the error message.
REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "gradient_accumulation_steps": ((1,), "Accumulation would change the neighbours and negatives: use chunk_size."),
    "gradient_clipping": ((0,), "The methods do not clip gradients."),
    "optimizer": ((), "The recipe sets the optimiser."),
    "scheduler": ((), "The recipe sets the schedule."),
    "fp16.enabled": ((False,), "Use precision=fp16, which keeps the losses in float32."),
    "bf16.enabled": ((False,), "Use precision=bf16, which keeps the losses in float32."),
    "zero_optimization.offload_optimizer.device": (("none", "cpu"), "The optimiser can be offloaded to the cpu."),
    "zero_optimization.offload_param.device": (("none",), "Only the optimiser can be offloaded."),
}


class _Plugin(DeepSpeedPlugin):
    def set_deepspeed_weakref(self) -> None:
        """Do nothing. The base method only tells `transformers` about ZeRO-3, and would need it installed."""


def plugin() -> DeepSpeedPlugin:
    """Return a plugin with ncenet's DeepSpeed config, and the launcher's ZeRO stage and optimiser offload."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # This op takes a minute to compile on a CPU.
    # Hide two warnings that users cannot act on. The first is about DeepSpeed's own calls. The second calls SGD
    # untested, but ncenet's tests check that it matches a single process.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+_tensor` is deprecated", FutureWarning)
    utils.logger.addFilter(lambda record: "untested optimizer" not in record.getMessage())
    try:
        requested = _Plugin(zero3_init_flag=False)
    except ValueError as error:
        raise NcenetError(f"The launcher's DeepSpeed config cannot be used: {brief(error)}") from error
    for key, (allowed, advice) in REFUSED.items():
        if requested.get_value(key) not in (None, "auto", *allowed):
            raise NcenetError(f"Remove {key} from the launcher's DeepSpeed settings. {advice}")
    if (stage := requested.get_value("zero_optimization.stage")) not in (1, 2, 3):
        raise NcenetError(f"The ZeRO stage must be 1, 2 or 3, not {stage}. For none, launch without DeepSpeed.")
    zero: dict[str, Any] = {
        "stage": stage,
        "reduce_bucket_size": BUCKET_ELEMENTS,
        "allgather_bucket_size": BUCKET_ELEMENTS,
    }
    if requested.get_value("zero_optimization.offload_optimizer.device") == "cpu":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    config = {
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed would otherwise insist on its own CPU Adam.
        "gradient_clipping": 0.0,  # DeepSpeed's default is 1.
        "gradient_accumulation_steps": 1,
        "train_micro_batch_size_per_gpu": 1,  # DeepSpeed requires this, but only uses it to count samples.
    }
    os.environ.pop("ACCELERATE_CONFIG_DS_FIELDS", None)  # Accelerate refuses a full config if this is also set.
    return _Plugin(hf_ds_config=config, zero3_init_flag=False)
