"""Data sets known by name: CIFAR through torchvision, and scikit-learn's digits."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs

from ncenet.data.images import encode_png
from ncenet.data.sources.sample import Sample
from ncenet.errors import NcenetError, brief

CIFAR_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}
NAMES = (*CIFAR_FOLDERS, "digits")


def find(path: Path) -> tuple[str, Path] | None:
    """If `path` is or contains a torchvision CIFAR download, return the data set's name and torchvision's root."""
    for name, folder in CIFAR_FOLDERS.items():
        if path.resolve().name == folder:
            return name, path.resolve().parent
    present = [name for name, folder in CIFAR_FOLDERS.items() if (path / folder).is_dir()]
    if len(present) > 1:
        raise NcenetError(f"{path} holds both CIFAR-10 and CIFAR-100. Name one: {path / CIFAR_FOLDERS[present[-1]]}.")
    return (present[0], path) if present else None


def read(name: str, root: Path | None) -> Iterator[Sample]:
    return _digits() if name == "digits" else _cifar(name, root or platformdirs.user_data_path("ncenet") / "downloads")


def _digits() -> Iterator[Sample]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    for index, (image, label) in enumerate(zip(pixels, digits.target.tolist(), strict=True)):
        yield Sample(str(index), (label, str(label)), False, encode_png(image))


def _cifar(name: str, root: Path) -> Iterator[Sample]:
    from torchvision import datasets

    for part in ("train", "test"):
        try:
            dataset = getattr(datasets, name.upper())(root, train=part == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise NcenetError(
                f"{name} is missing or incomplete in {root} and cannot be downloaded: {brief(error)}. "
                f"If you have a copy, give its {CIFAR_FOLDERS[name]} folder as the source."
            ) from error
        for index, (image, label) in enumerate(zip(dataset.data, dataset.targets, strict=True)):
            yield Sample(f"{part}/{index}", (label, dataset.classes[label]), part == "test", encode_png(image))
