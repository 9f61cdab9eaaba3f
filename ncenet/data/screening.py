"""Telling a source's usable images from its other files."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import cast

from ncenet.data import images
from ncenet.data.formats import BadImage
from ncenet.data.images import Checked, Decoding
from ncenet.data.sources import Sample
from ncenet.errors import NcenetError, brief
from ncenet.progress import bar

WAITING_BYTES = 32 * 2**20
_WARNING_FILTERS = threading.Lock()  # They are global, so threads would undo each other's changes.


def screen(
    samples: Iterable[Sample], skipped: dict[str, str], decoding: Decoding
) -> Iterator[tuple[Sample, bytes, Checked]]:
    """Yield each usable sample with its content, in order. `skipped` gets the reason for each of the others."""
    kept, lost, check = set(), {}, partial(_check, decoding=decoding)
    with images.decoders() as threads:
        for group in _groups(bar("Reading images", "images", _readable(samples))):
            each = images.mapper(threads, sum(map(_size, group)), len(group))
            with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
                verdicts = list(each(check, group))
            for sample, verdict in zip(group, verdicts, strict=True):
                if isinstance(verdict, BadImage):
                    skipped[sample.origin], lost[sample.label] = str(verdict), sample.origin
                else:
                    kept.add(sample.label)
                    yield sample, cast(bytes, sample.content), verdict
    if unusable := sorted(label for label in lost.keys() - kept if label[1]):
        origin = lost[unusable[0]]
        raise NcenetError(
            f"The class '{unusable[0][1]}' has no usable image ({origin}: {skipped[origin]}). "
            "Give it training images, or remove it."
        )


def _check(sample: Sample, decoding: Decoding) -> Checked | BadImage:
    if isinstance(sample.content, OSError):
        return BadImage(brief(sample.content))
    try:
        return images.check(sample.content, decoding)
    except BadImage as error:
        return error


def _size(sample: Sample) -> int:
    return len(sample.content) if isinstance(sample.content, bytes) else 0


def _groups(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    group, size = [], 0
    for sample in samples:
        group.append(sample)
        size += _size(sample)
        if size > WAITING_BYTES or len(group) == 64:
            yield group
            group, size = [], 0
    yield group


def _readable(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Keep a failure to read the source apart from a failure to write what was read."""
    try:
        yield from samples
    except OSError as error:
        raise NcenetError(f"Cannot read the source: {brief(error)}") from error
