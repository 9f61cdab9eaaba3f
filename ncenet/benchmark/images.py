"""Images to measure with."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ncenet.data.images import encode_png
from ncenet.data.manifest import Split
from ncenet.data.shards import Entry, ImageSet, write_shards


@contextmanager
def random_images(count: int, labelled: bool = False) -> Iterator[ImageSet]:
    """Noise of CIFAR's size, in real shards."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    labels = [index % 2 for index in range(count)] if labelled else None
    with tempfile.TemporaryDirectory() as folder:
        shards = write_shards(Path(folder), "images", (Entry(encode_png(image), "png", None) for image in pixels))
        yield ImageSet(Path(folder), Split(count=count, labels=labels, shards=shards))
