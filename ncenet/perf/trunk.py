"""How much of the machine's matrix-multiply rate the frozen blocks reach."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ncenet.config import Config
from ncenet.models.loading import load_backbone
from ncenet.models.trunk import PackedLinear, can_pack, pass_size
from ncenet.perf.plan import Plan, Table, model_name
from ncenet.perf.timing import seconds_each
from ncenet.runtime import collectives
from ncenet.runtime.precision import DTYPES, start_runtime

MATRIX_SIDE = {"cpu": 2048, "cuda": 8192}


def measure_trunk(plan: Plan) -> Table:
    config = plan.ncenet_config("paper")
    runtime = start_runtime(config.precision)
    rows: dict[str, dict[str, float]] = {
        precision: _rates(plan, config, runtime.device, DTYPES[precision])
        for precision in dict.fromkeys(["fp32", runtime.precision])
    }
    return Table(f"Trunk: {model_name(config)}, beside one large matrix product", rows)


def _rates(plan: Plan, config: Config, device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    backbone, size = load_backbone(config.backbone, pretrained=False), config.backbone.image_size
    images = torch.randn(pass_size(backbone.token_shape, device), 3, size, size)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):  # It cannot see into fused kernels.
        backbone.trunk(images[:1])
    backbone.trunk.specialise(device, dtype, config.compile)

    def rate(work: Callable[[Tensor], object], inputs: Tensor, least: float) -> float:
        with torch.no_grad():
            work(inputs)
            return collectives.world_size() / seconds_each(partial(work, inputs), least, device)

    views = len(images) * rate(backbone.trunk, images.to(device), plan.seconds / 2)
    side = MATRIX_SIDE[device.type]
    plain = nn.Linear(side, side, bias=False, device=device, dtype=dtype)
    layers = [plain, PackedLinear(plain)] if can_pack(device, dtype) else [plain]
    square = torch.randn(side, side, device=device, dtype=dtype)
    best = 2 * side**3 * max(rate(layer, square, plan.seconds / 5) for layer in layers)
    flops = views * counter.get_total_flops()
    return {"Views/s": views, "GFLOP/s": flops / 1e9, "Product's GFLOP/s": best / 1e9, "Share, %": 100 * flops / best}
