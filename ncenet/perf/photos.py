"""Timing how fast camera photos are read, from files to the pixels that augmentation starts from."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ncenet.data.collection import collect
from ncenet.data.images import Decoding, decoders
from ncenet.data.sources import read_unlabelled
from ncenet.perf.images import scratch
from ncenet.perf.plan import Plan, Table
from ncenet.perf.timing import seconds_each

PHOTOS, SIZE = 32, (4000, 3000)


def measure_photos(plan: Plan) -> Table:
    side, count = plan.config("paper").backbone.short_side, plan.scaled(PHOTOS)
    with scratch() as folder, decoders() as threads:
        paths, open_with_pillow = _write_photos(folder, count), partial(_open_with_pillow, side=side)
        cases: dict[str, Callable[[], object]] = {
            "Pillow": lambda: list(map(open_with_pillow, paths)),
            "Pillow on as many threads": lambda: list(threads.map(open_with_pillow, paths)),
            "The same with draft()": lambda: list(threads.map(partial(open_with_pillow, draft=True), paths)),
            "ncenet": partial(_read, folder, side, threads),
        }
        seconds = {case: seconds_each(work, plan.seconds / 3) for case, work in cases.items()}
        megabytes = paths[0].stat().st_size / 1e6
    rows = {case: {"Photos/s": count / taken, "x Pillow": seconds["Pillow"] / taken} for case, taken in seconds.items()}
    return Table(f"Photos: {count} JPEG files of 12 megapixels and {megabytes:.1f} MB, to {side} px", rows)


def _write_photos(folder: Path, count: int) -> list[Path]:
    """Write copies of a synthetic photo with multi-scale detail and sensor noise. Only their JPEG comments differ."""
    random, pixels = np.random.default_rng(0), np.zeros((SIZE[1], SIZE[0], 3), np.float32)
    for side, strength in ((8, 0.5), (100, 0.3), (1000, 0.15)):
        layer = Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
        pixels += strength * np.asarray(layer.resize(SIZE), np.float32)
    pixels += random.integers(12, size=(*pixels.shape[:2], 1), dtype=np.uint8)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[0], quality=90, comment="#" * 8)
    content = paths[0].read_bytes()
    for number, path in enumerate(paths):
        path.write_bytes(content.replace(b"#" * 8, b"%08d" % number, 1))
    return paths


def _open_with_pillow(path: Path, side: int, draft: bool = False) -> np.ndarray:
    with Image.open(path) as image:
        if draft:
            image.draft(None, (2 * side, 2 * side))
        return np.asarray(image.resize((side * image.width // image.height, side), Image.Resampling.BICUBIC))


def _read(folder: Path, side: int, threads: ThreadPoolExecutor) -> None:
    """Read the photos as `predict` does, including each file's check and checksum."""
    with collect(read_unlabelled(folder), folder, Decoding(side)) as images:
        list(threads.map(partial(images.pixels, decoding=Decoding(side)), range(len(images))))
