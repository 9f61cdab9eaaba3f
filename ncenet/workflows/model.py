"""A run that stays loaded, for programs that classify images as they arrive."""

import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NoReturn

import numpy as np
import torch

from ncenet.catalogue.predictions import Predictions
from ncenet.catalogue.predictor import Predictor
from ncenet.config import Config
from ncenet.data.collection import Collection, collect
from ncenet.data.in_memory import Images, in_memory_groups
from ncenet.data.sources import read_unlabelled
from ncenet.data.sources.tars import SUFFIXES
from ncenet.errors import NcenetError, brief
from ncenet.features.parts import UNNORMALISED
from ncenet.files import is_url
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import Category
from ncenet.runtime.devices import pick_device
from ncenet.runtime.first_rank import alone
from ncenet.workflows.open_run import adapted_to, explained_failures, load_encoders


class Model:
    """A run's encoder and categories, as they were when `ncenet.load` read them.

    Any number of threads may share one. It works in this process alone, even under a launcher, and uses neither the
    run folder nor the token cache after loading.
    """

    def __init__(self, config: Config, store: CatalogueStore, device: str | torch.device | None) -> None:
        device = pick_device() if device is None else _checked_device(device)
        self._device_type, self._process = device.type, os.getpid()
        # Compiled blocks would compile again for each new batch size.
        self._config = adapted_to(config, device).model_copy(update={"compile": False})
        with self._working():
            models, extractor = load_encoders(self._config, device, store.run, use_cache=False)
            self._predictor = Predictor.newest(models, extractor, store, _torch_matmul)
            self._predictor.load_classifier()

    @property
    def categories(self) -> list[Category]:
        """The categories that `predict` chooses among, oldest first."""
        return list(self._predictor.categories.values())

    def predict(self, images: Images) -> Predictions:
        """Classify images.

        Args:
            images: One image or a list of them. Each is a file's path, a file's bytes, an open binary file, a PIL
                image, or an RGB or grey array with its channels last or first. An array of four dimensions is a
                batch. A folder, or WebDataset shards, may be given alone.

        Returns:
            A sequence with one row for each image, in order. A row has `category`, `confidence`, `unknown` and the
            other columns of `ncenet predict`. The `path` of an image without one is its position. A folder's
            unusable files have no row, and are listed in `skipped`. Any other blank image is marked `unknown`.

        Raises:
            NcenetError: An item is not a readable image, or a folder has no usable one.

        Example:
            >>> row = model.predict(Image.open("bird.jpg"))[0]
            >>> row.category, row.confidence
            ('heron', 0.9812)
        """
        rows, skipped = [], dict[str, str]()
        with self._working(), closing(self._groups(images)) as groups:
            for group in groups:
                found = itertools.zip_longest(self._predictor.predict(group), group.blank)
                rows += [row._replace(unknown=True) if blank else row for row, blank in found]
                skipped |= group.skipped
        return Predictions(rows, skipped)

    def embed(self, images: Images, part: str | None = None) -> np.ndarray:
        """Return the images' embeddings, whose dot products are cosine similarities.

        Args:
            images: As for `predict`.
            part: "trained", "pretrained" or "mean_patch" gives that part of the embedding alone. A method with a head
                of its own has only the first.

        Returns:
            A float32 array of [images, width] with rows of length 1, in the order of `predict`'s rows.

        Raises:
            NcenetError: As for `predict`, or the run has no such part.

        Example:
            >>> a, b = model.embed(["one.jpg", "other.jpg"])
            >>> similarity = a @ b
        """
        parts = [name for name in self._predictor.parts if name != UNNORMALISED]
        if part not in (None, *parts):
            raise NcenetError(f"This run's embeddings have no part '{part}'. Choose among {', '.join(parts)}.")
        parts = [part] if part else parts
        blocks = [np.empty((0, len(parts) * self._predictor.width), np.float32)]
        with self._working(), closing(self._groups(images)) as groups:
            for _, features in (pair for group in groups for pair in self._predictor.features(group)):
                blocks.append(np.hstack([features.part(name) for name in parts]) / len(parts) ** 0.5)
        return np.concatenate(blocks)

    def __reduce__(self) -> NoReturn:
        raise NcenetError("A loaded model cannot be copied or sent to another process. Load it in each worker instead.")

    def _groups(self, images: Images) -> Generator[Collection, None, None]:
        if isinstance(images, str | os.PathLike) and _is_collection(os.fspath(images)):
            source = os.fspath(images)
            with collect(read_unlabelled(source), source, self._predictor.decoding) as found:
                yield found
        else:
            yield from in_memory_groups(images, self._predictor.decoding)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Shield the model from the host's process group, and from any autocast around the call."""
        if os.getpid() != self._process and (self._device_type == "cuda" or torch.get_num_threads() > 1):
            raise NcenetError(
                "This model was loaded before the process forked, and torch would hang. Load it in each worker instead."
            )
        with alone(), explained_failures(self._config), torch.autocast(self._device_type, enabled=False):
            yield


def _torch_matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NumPy's BLAS threads keep spinning after a product, which would halve the speed of the next forward pass."""
    with torch.autocast("cpu", enabled=False):
        return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def _is_collection(path: str) -> bool:
    """Return whether `path` names a folder or shards. Unlike pathlib, os.path takes any text without an error."""
    is_folder = os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112
    return is_folder or is_url(path) or path.lower().endswith(SUFFIXES)


def _checked_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise NcenetError(f"The device '{name}' cannot be used: {brief(error)}") from error
    if device.type not in ("cpu", "cuda"):
        raise NcenetError(f"The device '{name}' is not supported. Use cpu, cuda or cuda:N.")
    return device
