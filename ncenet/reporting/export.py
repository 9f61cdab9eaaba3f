"""Images sorted into a folder for each category."""

import re
import shutil
import tempfile
import unicodedata
from pathlib import Path, PurePosixPath

from ncenet.catalogue.predictions import Predictions
from ncenet.data.collection import Collection
from ncenet.data.sources.names import without_gz
from ncenet.errors import NcenetError
from ncenet.files import occupied, publish, writing
from ncenet.outputs import EXPORT_MARK, EXPORT_UNKNOWN, SKIPPED_FILE, write_skipped
from ncenet.progress import bar

NAME_BYTES = 200
UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. -]|[. ]$')  # On any common file system, or to a shell.
RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def check_free(folder: Path) -> None:
    if occupied(folder):
        raise NcenetError(f"{folder} is not an empty folder, and an export replaces nothing. Choose another --out.")


def sort_into(folder: Path, images: Collection, predictions: Predictions, link: bool) -> None:
    """Nothing shows in the folder until every image is written."""
    folders = _Names(EXPORT_UNKNOWN, SKIPPED_FILE)
    categories = sorted({(row.category_id, row.category) for row in predictions.rows})
    places = {id_: folders.take(name) for id_, name in categories}
    files = {place: _Names() for place in (EXPORT_UNKNOWN, *places.values())}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # By these digests, a later command tells the copies from images that were added since.
        publish(folder / EXPORT_MARK, "".join(f"{bytes(one).hex()}\n" for one in images.digests).encode())
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            staging = Path(scratch)
            write_skipped(staging / SKIPPED_FILE, predictions.skipped)
            for index, row in enumerate(bar("Exporting", "images", predictions.rows)):
                place = EXPORT_UNKNOWN if row.unknown else places[row.category_id]
                name = PurePosixPath(without_gz(row.path))
                target = staging / place / files[place].take(name.stem, name.suffix)
                target.parent.mkdir(exist_ok=True)
                if not (original := images.file(index)):
                    target.write_bytes(images.read(index))
                elif link:
                    target.symlink_to(original.resolve())
                else:
                    shutil.copy2(original, target)
            check_free(folder)
            for entry in list(staging.iterdir()):
                entry.replace(folder / entry.name)


class _Names:
    """Safe names within one folder, which differ even where letter case and the form of accents are ignored."""

    def __init__(self, *taken: str) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def take(self, stem: str, suffix: str = "") -> str:
        stem = UNSAFE.sub("_", _cut(stem, NAME_BYTES))
        stem, suffix = "_" * bool(RESERVED.match(stem)) + stem, suffix[:1] + UNSAFE.sub("_", _cut(suffix[1:], 20))
        name = stem + suffix
        first = _folded(name)
        while _folded(name) in self._uses:
            self._uses[first] += 1
            name = f"{stem} ({self._uses[first]}){suffix}"
        self._uses[_folded(name)] = 1
        return name


def _cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
