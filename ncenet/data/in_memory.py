"""Images that a program passes directly: PIL images, arrays, bytes, open files and lists of paths."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import IO, Any, Self

import numpy as np
from PIL import Image

from ncenet.data import images
from ncenet.data.collection import Collection
from ncenet.data.formats import BadImage, BlankImage, Deep, Source
from ncenet.data.images import DIGEST_BYTES, Decoding
from ncenet.data.sources.sample import from_file
from ncenet.errors import NcenetError, brief
from ncenet.files import user_path

OneImage = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
Images = OneImage | Iterable[OneImage]
_Decoded = tuple[str, np.ndarray, bool]  # An image's name, its pixels, and whether it is blank.
GROUP_IMAGES = 256
CHANNELS = (1, 3, 4)
BYTES = bytes | bytearray | memoryview


class InMemoryImages(Collection):
    """Decoded images. Their digests only tell them apart, so they must not be used with the token cache."""

    def __init__(self, origins: Sequence[str], pixels: Sequence[np.ndarray], blank: Sequence[bool]) -> None:
        self.origins, self.skipped, self.labels, self.blank = list(origins), {}, None, blank
        numbers = b"".join(number.to_bytes(DIGEST_BYTES) for number in range(len(pixels)))
        self.digests = np.frombuffer(numbers, np.uint8).reshape(-1, DIGEST_BYTES)
        self._pixels = pixels

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        columns: tuple[Sequence[Any], ...] = self.origins, self._pixels, self.blank
        part = type(self)(*([column[index] for index in chosen] for column in columns))
        part.digests = self.digests[chosen]
        return part

    def size(self, indices: np.ndarray) -> int:
        return 0

    def pixels(self, index: int, decoding: Decoding) -> np.ndarray:
        return self._pixels[index]


def in_memory_groups(given: Images, decoding: Decoding) -> Iterator[InMemoryImages]:
    """Decode one image or many, in groups of bounded size.

    An unreadable image is an error and a blank one is kept, so that results line up with what was given.
    """
    items = enumerate(_items(given))
    with images.decoders() as threads:
        while True:
            results: list[Future[_Decoded] | _Decoded] = []
            for position, item in itertools.islice(items, GROUP_IMAGES):
                if isinstance(item, str | os.PathLike | bytes):
                    results.append(threads.submit(_decode, position, item, decoding))
                else:  # An iterator may reuse this object for its next image, so it is read at once.
                    results.append(_decode(position, item, decoding))
            if not results:
                return
            decoded = (result.result() if isinstance(result, Future) else result for result in results)
            yield InMemoryImages(*zip(*decoded, strict=True))


def _items(given: Any) -> Iterable[Any]:
    if isinstance(given, str | os.PathLike | Image.Image | Mapping | BYTES) or hasattr(given, "read"):
        return [given]
    dimensions = getattr(given, "ndim", None)
    if dimensions == 1 and np.asarray(given).dtype.kind in "OSU":  # This is a column of paths or images.
        return given
    return given if isinstance(given, Iterable) and dimensions in (None, 4) else [given]


def _decode(position: int, item: Any, decoding: Decoding) -> _Decoded:
    origin = os.fsdecode(item) if isinstance(item, str | os.PathLike) else str(position)
    try:
        source = _source(item)
        try:
            return origin, images.check(source, decoding).pixels, False
        except BlankImage:
            return origin, images.decode(source, decoding), True
    except (BadImage, OSError, ValueError, TypeError, RuntimeError) as error:
        raise NcenetError(
            f"Cannot use the image {origin[-200:]!r}: {getattr(error, 'strerror', None) or brief(error)}"
        ) from error


def _source(item: Any) -> Source:
    if isinstance(item, str | os.PathLike):
        if not os.fspath(item):
            raise BadImage("the path is empty.")
        if (path := user_path(os.fsdecode(item))).is_dir():
            raise BadImage("it is a folder. Give a folder alone, not in a list.")
        item = from_file(path).content
        if isinstance(item, OSError):
            raise item
    elif hasattr(item, "read"):
        item = item.read()
    if isinstance(item, BYTES):
        return bytes(item)
    if isinstance(item, Image.Image):
        return item
    if hasattr(item, "__array__"):
        return _from_array(np.asarray(item))
    raise BadImage(f"a {type(item).__name__} is not a path, bytes, a binary file, a PIL image or an array.")


def _from_array(array: np.ndarray) -> Source:
    """Channels may come last or first. Types other than uint8 are scaled as the same values in a TIFF would be."""
    shape, array = array.shape, array[..., None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[2] not in CHANNELS and array.shape[0] in CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if array.ndim != 3 or array.shape[2] not in CHANNELS or not array.size or array.dtype.kind not in "buif":
        raise BadImage(
            f"an array of {array.dtype} with shape {shape} is not a picture. "
            "Give numbers as [height, width], or as [height, width, channels] with 1, 3 or 4 channels."
        )
    if array.dtype == np.uint8:
        return Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    return Deep(array[..., :3], array[..., 3] if array.shape[2] == 4 else None)
