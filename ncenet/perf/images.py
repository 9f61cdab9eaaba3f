"""Temporary images and a temporary token cache for speed measurements."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from ncenet.data.images import encode_png
from ncenet.data.manifest import Split
from ncenet.data.shard_writer import Entry, write_shards
from ncenet.data.shards import ImageSet
from ncenet.progress import bar


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ncenet-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def empty_cache() -> Iterator[None]:
    """Use an empty token cache in place of the user's. The ranks on one machine share it."""
    from ncenet.runtime import collectives

    with scratch() as folder:
        folders, ends = collectives.all_gather(str(folder)), np.cumsum([0, *collectives.ranks_by_node()])
        with patch.dict(os.environ, NCENET_CACHE=folders[ends[ends <= collectives.rank()].max()]):
            yield
        collectives.barrier()


def noise(count: int, seed: int) -> Iterator[bytes]:
    """Yield PNG files of random pixels at CIFAR's size, 32 x 32."""
    random = np.random.default_rng(seed)
    for _ in bar("Making images", "images", range(count)):
        yield encode_png(random.integers(256, size=(32, 32, 3), dtype=np.uint8))


@contextmanager
def random_images(count: int, labelled: bool = False) -> Iterator[ImageSet]:
    """Provide `count` random images, written to real shards in a temporary folder."""
    labels = [index % 2 for index in range(count)] if labelled else None
    with scratch() as folder:
        shards = write_shards(folder, "images", (Entry(content, "png", None) for content in noise(count, 0)))
        yield ImageSet(folder, Split(count=count, labels=labels, shards=shards))


def class_folders(root: Path, classes: np.ndarray, seed: int) -> Path:
    """Write one random image for each label in `classes`, into a folder named after the label. Return `root`."""
    for label in np.unique(classes):
        (root / f"{label:05d}").mkdir(parents=True)
    for number, (label, content) in enumerate(zip(classes, noise(len(classes), seed), strict=True)):
        (root / f"{label:05d}" / f"{number}.png").write_bytes(content)
    return root
