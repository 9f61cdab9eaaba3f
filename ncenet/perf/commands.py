"""Timing whole commands, each in a process of its own, as a user would run them."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import yaml

from ncenet.config import load_protocol
from ncenet.errors import NcenetError
from ncenet.perf.images import class_folders, scratch
from ncenet.perf.plan import Plan, Table

CLASSES, TRAINING_IMAGES, TEST_IMAGES = 100, 500, 100  # These are CIFAR-100's sizes, with images per class.
STARTS = 5
POLL_SECONDS = 0.02


def time_command(*words: object, status: int = 0) -> dict[str, float]:
    """Run `ncenet`, check that it exits with `status`, and return its seconds and peak resident memory."""
    started, peak, messages = time.perf_counter(), 0, None
    command = [sys.executable, "-m", "ncenet", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while messages is None:
            with suppress(psutil.Error):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                messages = process.communicate(timeout=POLL_SECONDS)[1]
    if process.returncode != status:
        raise NcenetError(f"`ncenet {words[0]}` ended with status {process.returncode}. {messages[-500:].strip()}")
    return {"Seconds": time.perf_counter() - started, "Host GB": peak / 1e9}


def measure_prepare(plan: Plan) -> Table:
    sizes = {"train": plan.scaled(TRAINING_IMAGES, 10), "test": plan.scaled(TEST_IMAGES)}
    protocol = load_protocol("cifar100").model_dump()
    protocol |= {key: protocol[key] * sizes["train"] // TRAINING_IMAGES for key in ("new_images", "seen_images")}
    with scratch() as folder:
        for seed, (part, size) in enumerate(sizes.items()):
            class_folders(folder / "source" / part, np.arange(CLASSES).repeat(size), seed)
        (folder / "protocol.yaml").write_text(yaml.safe_dump(protocol))
        row = time_command("prepare", folder / "source", folder / "data", "--protocol", folder / "protocol.yaml")
    return Table(f"Prepare: {CLASSES * sum(sizes.values()):,} PNG files of 32 px", {"ncenet prepare": row})


def measure_startup(plan: Plan) -> Table:
    def median(*words: object, status: int = 0) -> dict[str, float]:
        starts = range(STARTS if plan.seconds else 1)
        return {"Seconds": statistics.median(time_command(*words, status=status)["Seconds"] for _ in starts)}

    with scratch() as folder:
        config_error = median("train", "--data", folder, "--run", folder, "base.epoch=1", status=1)
    return Table("Start-up", {"ncenet --help": median("--help"), "a config error": config_error})
