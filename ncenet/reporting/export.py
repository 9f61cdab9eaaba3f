"""Export images into one folder for each category."""

import re
import shutil
import tempfile
import unicodedata
from pathlib import Path, PurePosixPath

from pathvalidate import sanitize_filename

from ncenet.catalogue.predictions import Predictions
from ncenet.data.collection import Collection
from ncenet.data.sources.names import without_gz
from ncenet.errors import NcenetError
from ncenet.files import occupied, publish, writing
from ncenet.outputs import EXPORT_MARK, EXPORT_UNKNOWN, SKIPPED_FILE, write_skipped
from ncenet.progress import bar
from ncenet.runtime.first_rank import on_first_rank

STEM_BYTES, SUFFIX_BYTES = 200, 21  # They leave room for a number within a file system's 255 bytes.
# A leading dot hides a file, a leading hyphen reads as an option, and Windows drops outer spaces and a last dot.
UNSAFE_ENDS = re.compile(r"^[. -]|[. ]$")


@on_first_rank
def check_free(folder: Path) -> None:
    """Check that `folder` is empty or does not exist."""
    if occupied(folder):
        raise NcenetError(f"{folder} is not an empty folder, and an export replaces nothing. Choose another --out.")


@on_first_rank
def sort_into(folder: Path, images: Collection, predictions: Predictions, link: bool) -> None:
    """Copy or link each image into its category's subfolder. The subfolders appear once every image is written."""
    folder_names = _UniqueNames(EXPORT_UNKNOWN, SKIPPED_FILE)
    categories = sorted({(row.category_id, row.category) for row in predictions.rows})
    subfolders = {id_: folder_names.claim(name) for id_, name in categories}
    file_names = {subfolder: _UniqueNames() for subfolder in (EXPORT_UNKNOWN, *subfolders.values())}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # A later command uses these digests to tell the exported images from those that were added since.
        publish(folder / EXPORT_MARK, "".join(f"{bytes(one).hex()}\n" for one in images.digests).encode())
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            staging = Path(scratch)
            write_skipped(staging / SKIPPED_FILE, predictions.skipped)
            for index, row in enumerate(bar("Exporting", "images", predictions.rows)):
                subfolder = EXPORT_UNKNOWN if row.unknown else subfolders[row.category_id]
                name = PurePosixPath(without_gz(row.path))
                target = staging / subfolder / file_names[subfolder].claim(name.stem, name.suffix)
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


class _UniqueNames:
    """The names in one folder. They differ even on a file system that ignores case and the Unicode form of accents."""

    def __init__(self, *taken: str) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def claim(self, stem: str, suffix: str = "") -> str:
        """Return a safe name that is not yet in use, with a number such as " (2)" after the stem if it needs one."""
        stem = _sanitise(UNSAFE_ENDS.sub("_", stem), STEM_BYTES) or "_"
        suffix = _sanitise(suffix, SUFFIX_BYTES).rstrip(".")
        name = stem + suffix
        wanted = _folded(name)
        while _folded(name) in self._uses:
            self._uses[wanted] += 1
            name = f"{stem} ({self._uses[wanted]}){suffix}"
        self._uses[_folded(name)] = 1
        return name


def _sanitise(text: str, max_bytes: int) -> str:
    """Make `text` valid in a file name on Linux, macOS and Windows."""
    text = text.encode(errors="replace").decode()  # pathvalidate fails on a name whose bytes are not UTF-8.
    for _ in range(2):  # One pass can leave a reserved name such as CON, or exceed the limit while it mends one.
        text = sanitize_filename(text, "_", max_len=max_bytes, fs_encoding="utf-8")
    return text


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
