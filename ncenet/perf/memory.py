"""Peak tensor memory of real training: loading, both kinds of session, validation and checkpoints."""

import json
import os
from collections.abc import Callable
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

from ncenet.models.trunk import pass_size
from ncenet.perf.images import random_images, scratch
from ncenet.perf.plan import Plan, Table, model_name, with_epochs, with_views
from ncenet.runs.store import RunStore
from ncenet.runtime import collectives
from ncenet.runtime.precision import start_runtime
from ncenet.training.loop import train_session
from ncenet.workflows.open_run import open_encoders


def measure_memory(plan: Plan) -> Table:
    """Train with random weights and images. One step of each kind is enough: momentum exists before the first."""
    config = with_views(with_epochs(plan.config("paper"), 1, 1), 0).model_copy(update={"checkpoint_seconds": 0})
    runtime = start_runtime(config.precision)

    def train() -> None:
        with (
            scratch() as folder,
            random_images(config.batch_size, labelled=True) as labelled,
            random_images(config.batch_size) as unlabelled,
            open_encoders(config, pretrained=False) as (models, extractor),
        ):
            # The question is what a card needs, and a CPU's own trunk passes are much smaller than a card's.
            extractor.loader.pass_size = pass_size(extractor.backbone.token_shape, torch.device("cuda"))
            train_session(models, extractor, RunStore(folder), 0, labelled, labelled, 2)
            train_session(models, extractor, RunStore(folder), 1, unlabelled, None, 2)

    (peak,) = collectives.maximum(peak_bytes(train, runtime.device))
    title = f"Memory: {model_name(config)}, batch {config.batch_size}, {runtime.precision}, no cache"
    return Table(title, {"training": {"Peak tensor GB": peak / 1e9}})


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """Return the most that `work` holds at once from torch's allocator for `device`, temporaries included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return torch.cuda.max_memory_allocated(device)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would report each start, and that it has no GPU.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        work()
    with scratch() as folder:
        profiler.export_chrome_trace(str(folder / "trace.json"))
        events = json.loads((folder / "trace.json").read_bytes())["traceEvents"]
    changes = sorted((event["ts"], event["args"]["Bytes"]) for event in events if event["name"] == "[memory]")
    return max(accumulate(size for _, size in changes))
