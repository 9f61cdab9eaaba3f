"""Choosing the thumbnails that a session keeps, so that the report works when the images are gone."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ncenet.data.images import Decoding, decoders
from ncenet.data.shards import ImageSet
from ncenet.discovery.answers import Answers
from ncenet.discovery.clusters import NONE
from ncenet.outputs import printable
from ncenet.runs.catalogue_store import Thumbnail

SIDE = 64
SHOWN = {"typical": 6, "doubtful": 3, "outlier": 24}


def pick_thumbnails(
    images: ImageSet, labels: np.ndarray, answers: Answers, first_new: int, decoding: Decoding
) -> list[Thumbnail]:
    """Return typical images of the categories from `first_new` on, doubtful ones of every category, and some outliers.

    `decoding` is the backbone's, so that images that are already decoded are not decoded again.
    """
    confidence = (answers.confidences * (answers.categories == labels[:, None])).sum(1)
    chosen: list[tuple[int, Any]] = [(index, "outlier") for index in np.flatnonzero(labels == NONE)[: SHOWN["outlier"]]]
    for category in np.unique(labels[labels != NONE]):
        rows = np.flatnonzero(labels == category)
        rows = rows[np.argsort(-confidence[rows].round(1) - answers.typicality[rows], kind="stable")]
        typical = rows[: min(SHOWN["typical"], (len(rows) + 1) // 2) if category >= first_new else 0]
        rest = rows[len(typical) :]
        doubtful = rest[np.argsort(confidence[rest], kind="stable")[: SHOWN["doubtful"]]]
        chosen += [(index, "typical") for index in typical] + [(index, "doubtful") for index in doubtful]
    with decoders() as threads:
        pictures = threads.map(lambda choice: _thumbnail(images.pixels(choice[0], decoding), decoding.whole), chosen)
        return [
            Thumbnail(
                category=int(labels[index]),
                kind=kind,
                confidence=round(float(confidence[index]), 4),
                origin=printable(images.origin(index)),
                webp=picture,
            )
            for (index, kind), picture in zip(chosen, pictures, strict=True)
        ]


def _thumbnail(pixels: np.ndarray, whole: bool) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    if not whole:
        image = ImageOps.fit(image, (min(SIDE, *image.size),) * 2)
    image.thumbnail((SIDE, SIDE))
    image.save(buffer, "WEBP", quality=75, method=2)
    return base64.b64encode(buffer.getvalue()).decode()
