"""The incremental step, from image bytes to updated weights, timed in both implementations."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from PIL import Image

from ncenet.benchmark.images import random_images
from ncenet.benchmark.literal import literal_step
from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.engine.context import open_context
from ncenet.engine.learner import Learner
from ncenet.engine.runtime import DTYPES, Runtime, start_runtime
from ncenet.errors import NcenetError
from ncenet.models.backbone import create_vit
from ncenet.progress import bar

WARM_UP_IMAGES = 8  # On a CPU, where a whole step takes minutes.
Step = Callable[[], object]


class Timing(NamedTuple):
    steps: int
    seconds: float  # For one.


class Comparison(NamedTuple):
    config: Config
    hardware: str
    timings: dict[tuple[str, str], Timing]  # By implementation and precision.


def compare_steps(config: Config, seconds: float) -> Comparison:
    """Time both, with random weights and CIFAR-sized images, in float32 and in the configured precision."""
    if config.method != "ncenet":
        raise NcenetError(f"Only NCENet has a literal implementation to time against, not {config.method}.")
    runtime = start_runtime(config.precision)
    few = max(WARM_UP_IMAGES, config.ncrl.neighbours) if runtime.device.type == "cpu" else config.batch_size
    builders = {"literal": _literal, "ncenet": _ours}
    cases = [(name, precision) for precision in dict.fromkeys(["fp32", runtime.precision]) for name in builders]
    timings = {}
    with random_images(min(few, config.batch_size)) as warm_up, random_images(config.batch_size) as images:
        for name, precision in bar("Timing", "cases", cases):
            case = config.model_copy(update={"precision": precision})
            with builders[name](case, runtime) as step_on:
                step_on(warm_up)()
                timings[name, precision] = _time(step_on(images), seconds, runtime.device)
    return Comparison(config, runtime.hardware, timings)


@contextmanager
def _literal(config: Config, runtime: Runtime) -> Iterator[Callable[[ImageSet], Step]]:
    step = literal_step(create_vit(config.backbone, pretrained=False), config, runtime.device, DTYPES[config.precision])
    yield lambda images: lambda: step([Image.open(io.BytesIO(images.read(index))) for index in range(len(images))])


@contextmanager
def _ours(config: Config, runtime: Runtime) -> Iterator[Callable[[ImageSet], Step]]:
    with open_context(config, pretrained=False) as context:

        def step_on(images: ImageSet) -> Step:
            learner = Learner(context, context.method([0, 0], context.method([0])), images)
            return lambda: learner.step(0)

        yield step_on


def _time(step: Step, seconds: float, device: torch.device) -> Timing:
    def now() -> float:
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    started, steps = now(), 0
    while not steps or now() - started < seconds:
        step()
        steps += 1
    return Timing(steps, (now() - started) / steps)
