"""A whole incremental session on cached views, with its logs and checkpoints."""

from functools import partial

import numpy as np

from ncenet.perf.images import empty_cache, random_images, scratch
from ncenet.perf.plan import Plan, Table, model_name, with_epochs, with_views
from ncenet.perf.step import against
from ncenet.perf.timing import seconds_of
from ncenet.runs.store import RunStore
from ncenet.training.loop import train_session
from ncenet.workflows.open_run import open_encoders

IMAGES = 3500


def measure_session(plan: Plan) -> Table:
    config = plan.ncenet_config("paper", {"head.width": 0})
    epochs, count = max(1, config.incremental.epochs), plan.scaled(IMAGES, config.batch_size)
    config = with_views(with_epochs(config, 0, epochs), config.cache.views or 2)
    steps, rows, remarks = epochs * (count // config.batch_size), {}, set()
    with empty_cache(), scratch() as folder, random_images(count) as images:
        for case in ("empty cache", "warm cache"):
            with open_encoders(config, pretrained=False) as (models, extractor):
                train = partial(train_session, models, extractor, RunStore(folder))
                train(0, images[np.arange(0)], None, 0)
                taken = seconds_of(partial(train, 1, images, None, None), extractor.runtime.device)
                if extractor.loader.store and not extractor.loader.store.growing:
                    remarks.add("The cache could not hold the session. TMPDIR moves the benchmark's cache.")
            rows[case] = {"Seconds": taken, "Images/s": steps * config.batch_size / taken} | against(plan, steps, taken)
    if plan.baseline_steps:
        remarks.add(f"A baseline is {steps} of its steps above, with their head and with fresh augmentations.")
    head = config.head.width or config.head.bottleneck
    about = f"{epochs} epochs of {count:,} images, {config.cache.views} cached views, head width {head}"
    return Table(f"Session: {model_name(config)}, {about}, {extractor.runtime.precision}", rows, sorted(remarks))
