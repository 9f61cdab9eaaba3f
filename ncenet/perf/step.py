"""The incremental step with fresh augmentations, from image bytes to updated weights."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import torch

from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.errors import NcenetError, brief
from ncenet.methods.ncenet import Ncrl
from ncenet.perf.baselines import Baseline
from ncenet.perf.images import random_images
from ncenet.perf.plan import Plan, Table, model_name, with_epochs, with_views
from ncenet.perf.timing import seconds_each
from ncenet.progress import note
from ncenet.runtime import collectives
from ncenet.runtime.precision import Runtime, start_runtime
from ncenet.runtime.torch_internals import is_compile_error
from ncenet.training.trainer import Trainer
from ncenet.workflows.open_run import open_encoders

WARM_UP_IMAGES = 8  # For each rank on a CPU, where a whole step takes minutes.
GPU_WARM_UP_STEPS = 20  # They also use up what a DataLoader has made ahead.


def measure_step(plan: Plan) -> Table:
    config = with_views(with_epochs(plan.ncenet_config("paper"), 1, 1), 0)
    runtime, ranks = start_runtime(config.precision), collectives.world_size()
    if plan.baselines and config.batch_size < ranks * config.section(Ncrl).neighbours:
        raise NcenetError(f"The baselines need ncrl.neighbours={config.section(Ncrl).neighbours} images on each rank.")
    seconds, remarks = {}, []
    with random_images(config.batch_size) as images:
        few = images[np.arange(len(images))[: ranks * max(WARM_UP_IMAGES, config.section(Ncrl).neighbours)]]
        for name, precision in (("literal", "fp32"), ("tuned", runtime.precision)) if plan.baselines else ():
            note(f"Timing the {name} step.")
            try:
                taken = _baseline(plan, config, runtime, name == "tuned", few, images)
                seconds[f"{name}, {precision}"] = plan.baseline_steps[name] = taken
            except RuntimeError as error:
                if not (is_compile_error(error) or isinstance(error, torch.OutOfMemoryError)):
                    raise
                if ranks > 1:  # The others may not have failed.
                    raise NcenetError(f"The {name} step failed: {brief(error)} Use --no-baselines.") from error
                remarks.append(f"The {name} step could not run here: {brief(error)}")
            torch.compiler.reset()
        for precision in dict.fromkeys(["fp32"] * plan.baselines + [runtime.precision]):
            case = config.model_copy(update={"precision": precision})
            seconds |= {f"ncenet, {precision}{when}": taken for when, taken in _ours(plan, case, few, images)}
    rows = {
        case: {"Seconds": taken, "Images/s": config.batch_size / taken} | against(plan, 1, taken)
        for case, taken in seconds.items()
    }
    head = config.head.width or config.head.bottleneck
    return Table(f"Step: {model_name(config)}, batch {config.batch_size}, head width {head}, no cache", rows, remarks)


def against(plan: Plan, steps: int, seconds: float) -> dict[str, float]:
    """Return the speed-up over as many steps of each baseline that has been timed."""
    return {f"x {name}": steps * taken / seconds for name, taken in plan.baseline_steps.items()}


def _baseline(plan: Plan, config: Config, runtime: Runtime, tuned: bool, few: ImageSet, images: ImageSet) -> float:
    stepper = Baseline(config, runtime, tuned).stepper
    return _time(plan, runtime.device, None if tuned else stepper(few), stepper(images))


def _ours(plan: Plan, config: Config, few: ImageSet, images: ImageSet) -> Iterator[tuple[str, float]]:
    """Time a step of the first epoch. On a GPU, also time a later epoch's, whose images are already decoded."""
    with open_encoders(config, pretrained=False) as (models, extractor):

        def trainer(images: ImageSet) -> Trainer:
            return Trainer(extractor, models.build([0, 0], models.build([0])), images)

        with closing(trainer(few)) as first:
            first.step(0)
        with closing(trainer(images)) as timed:
            device, step = extractor.runtime.device, partial(timed.step, 0)
            yield "", _time(plan, device, None if config.compile else lambda: None, step)
            if device.type == "cuda":
                with extractor.loader.keeping_in_memory(images, 0):
                    yield ", later epochs", _time(plan, device, None, step)


def _time(plan: Plan, device: torch.device, quick: Callable[[], object] | None, step: Callable[[], object]) -> float:
    """Warm up and time `step`. A CPU warms up with `quick` instead, if that is given."""
    for warm_up in [quick or step] if device.type == "cpu" else [step] * GPU_WARM_UP_STEPS:
        warm_up()
    return seconds_each(step, plan.seconds, device)
