"""Rules that classify files and folders by name, on disk or in an archive."""

import posixpath
import re
from collections.abc import Iterable

from ncenet.data.images import SUFFIXES

TRAIN_NAMES = ("train", "training")
# The first of these that a source has is its test set.
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "eval")
ANNOTATIONS = "masks?|seg|segmentation|depth|normals?|alpha|matte|gt|thumb|thumbnail|preview"


def without_gz(name: str) -> str:
    return name[:-3] if name.lower().endswith(".gz") else name


def is_image(name: str) -> bool:
    return posixpath.splitext(without_gz(name))[1].lower() in SUFFIXES


def annotations(names: Iterable[str]) -> dict[str, str]:
    """Find the images that annotate another image, such as masks. Return each name with the reason to skip it.

    Beside a.jpg, both a_mask.jpg and a.WORD.png are annotations. WebDataset treats the latter as a field of sample a.
    """
    files = {name: posixpath.splitext(without_gz(name)) for name in names if is_image(name)}
    photos = {re.sub(r"\.(rgb|img)$", "", stem): name for name, (stem, _) in files.items()}
    reasons = {}
    for name, (stem, suffix) in files.items():
        match = re.fullmatch(rf"(.+)(?:[._-]({ANNOTATIONS})|\.[a-z]+)", stem, re.IGNORECASE)
        if match and (photo := photos.get(match[1], name)) != name and (match[2] or files[photo][1] != suffix):
            reasons[name] = f"a mask or another version of {posixpath.basename(photo)}"
    return reasons
