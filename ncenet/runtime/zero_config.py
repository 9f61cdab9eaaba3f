"""From the launcher's DeepSpeed settings to ours. Imported only by a DeepSpeed launch."""

import os
import warnings
from typing import Any

import deepspeed
import torch
from accelerate import DeepSpeedPlugin
from deepspeed import utils

from ncenet.errors import NcenetError, brief

BUCKET = 2**24  # Elements. DeepSpeed's default would set aside 2 GB a bucket.
# Launcher settings that would change the result, each with the values that leave it off, and what to do instead.
REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "gradient_accumulation_steps": ((1,), "Accumulation would change the neighbours and negatives: use chunk_size."),
    "gradient_clipping": ((0,), "The methods do not clip."),
    "optimizer": ((), "The recipe sets the optimiser."),
    "scheduler": ((), "The recipe sets the schedule."),
    "fp16.enabled": ((False,), "Use precision=fp16, which keeps the losses in float32."),
    "bf16.enabled": ((False,), "Use precision=bf16, which keeps the losses in float32."),
    "zero_optimization.offload_optimizer.device": (("none", "cpu"), "The optimiser can be offloaded to the cpu."),
    "zero_optimization.offload_param.device": (("none",), "Only the optimiser can be offloaded."),
}


class _Plugin(DeepSpeedPlugin):
    def set_deepspeed_weakref(self) -> None:
        """This only tells `transformers` about ZeRO-3, and would need it installed."""


def plugin() -> DeepSpeedPlugin:
    """Our DeepSpeed config, with the launcher's stage and offload."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # On a CPU it would compile for a minute.
    # Users can act on neither: the first is about DeepSpeed's own calls, and the tests hold its SGD to one process's.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+_tensor` is deprecated", FutureWarning)
    utils.logger.addFilter(lambda record: "untested optimizer" not in record.getMessage())
    try:
        asked = _Plugin(zero3_init_flag=False)
    except ValueError as error:
        raise NcenetError(f"The launcher's DeepSpeed config cannot be used: {brief(error)}") from error
    for key, (allowed, instead) in REFUSED.items():
        if asked.get_value(key) not in (None, "auto", *allowed):
            raise NcenetError(f"Remove {key} from the launcher's DeepSpeed settings. {instead}")
    if (stage := asked.get_value("zero_optimization.stage")) not in (1, 2, 3):
        raise NcenetError(f"The ZeRO stage must be 1, 2 or 3, not {stage}. For none, launch without DeepSpeed.")
    zero: dict[str, Any] = {"stage": stage, "reduce_bucket_size": BUCKET, "allgather_bucket_size": BUCKET}
    if asked.get_value("zero_optimization.offload_optimizer.device") == "cpu":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    config = {
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # It would swap SGD for Adam.
        "gradient_clipping": 0.0,  # Left out, it is 1.
        "gradient_accumulation_steps": 1,
        "train_micro_batch_size_per_gpu": 1,  # Required, but only used to count samples.
    }
    os.environ.pop("ACCELERATE_CONFIG_DS_FIELDS", None)  # Accelerate refuses a whole config beside launcher fields.
    return _Plugin(hf_ds_config=config, zero3_init_flag=False)
