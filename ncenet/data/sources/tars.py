"""Someone else's WebDataset shards. Only images and labels are read: nothing is unpickled, and no URL is opened."""

import functools
import io
import itertools
import json
import operator
import os
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from braceexpand import braceexpand

from ncenet.data import images
from ncenet.data.sources.folders import files_under, subfolders
from ncenet.data.sources.sample import TEST_NAMES, TRAIN_NAMES, Sample, is_image
from ncenet.errors import NcenetError, brief
from ncenet.files import visible
from ncenet.progress import note

SUFFIXES = (".tar", ".tar.gz", ".tgz")
IMAGE_FIELDS = {*(suffix[1:] for suffix in images.SUFFIXES), "img", "image"}
LABEL_FIELDS = ("cls", "label", "class", "json")


class _Member(NamedTuple):
    name: str
    key: str  # As in WebDataset, it ends at the first dot of the file's name.
    field: str
    content: bytes
    place: tuple[Path, int] | None

    @property
    def is_image(self) -> bool:
        return self.field.rpartition(".")[2] in IMAGE_FIELDS


def find(path: Path) -> list[Path]:
    """The shards that `path` names: one file, a brace pattern, or a folder with them in it or one level down."""
    if path.is_dir():
        folders = subfolders(path)
        found = [file for folder in (path, *folders) for file in visible(folder) if _is_shard(file)]
        # An archive left lying among class folders does not make them shards.
        pictured = [folder.name.lower() for folder in folders if found and any(map(is_image, files_under(folder)))]
        return [] if len(pictured) > 1 or set(pictured) & set(TRAIN_NAMES) else found
    if not _is_shard(path):
        return []
    try:
        return [path] if path.exists() else [_existing(Path(name)) for name in braceexpand(str(path))]
    except ValueError:
        raise NcenetError(f"The braces in {path} do not match.") from None


def read(shards: list[Path]) -> Iterator[Sample]:
    root = Path(os.path.commonpath([shard.absolute().parent for shard in shards]))
    names = {shard: shard.absolute().relative_to(root).as_posix() for shard in shards}
    common_words = functools.reduce(operator.and_, map(_words, names.values()))
    parts = {shard: _part(name, common_words) for shard, name in names.items()}
    test = next((word for word in TEST_NAMES if word in parts.values()), None)
    for shard in shards:
        if parts[shard] not in ("train", test):
            note(f"Not used: {shard}.")
            continue
        for key, members in itertools.groupby(_members(shard), key=lambda member: member.key):
            fields = list(members)
            pictures = [member for member in fields if member.is_image]
            label = _label({member.field: member.content for member in fields})
            if len(pictures) != 1 or label is None:
                raise NcenetError(
                    f"Sample '{key}' of {shard} needs one image and a class (.cls, or \"label\" in .json), but has "
                    f"{', '.join('.' + member.field for member in fields)}. A negative or null label is no class, "
                    "and an archive of class folders must be unpacked first."
                )
            yield Sample(f"{names[shard]}:{key}", label, parts[shard] == test, pictures[0].content, pictures[0].place)


def read_unlabelled(shards: list[Path]) -> Iterator[Sample]:
    """Every image of every shard. Labels are not looked at."""
    for shard in shards:
        for member in _members(shard):
            if member.is_image:
                yield Sample(f"{shard}:{member.name}", (0, ""), False, member.content, member.place)


def _words(name: str) -> Counter[str]:
    return Counter(re.findall("[a-z]+", name.lower()))


def _part(name: str, common_words: Counter[str]) -> str:
    """The word that holds a shard out, or "train". Words in every name, as in blood_test-0.tar, say nothing."""
    marks = [word for word in _words(name) - common_words if word in (*TRAIN_NAMES, *TEST_NAMES)]
    if len(marks) > 1:
        raise NcenetError(f"The shard {name} is named both '{marks[0]}' and '{marks[1]}'. Rename it to one of them.")
    return marks[0] if marks and marks[0] in TEST_NAMES else "train"


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _existing(shard: Path) -> Path:
    if not shard.is_file():
        raise NcenetError(f"The shard {shard} is missing. Name several by their folder, or as train-{{0..9}}.tar.")
    return shard


def _members(shard: Path) -> Iterator[_Member]:
    try:
        with tarfile.open(shard) as tar:
            for member in tar:
                folder, slash, name = member.name.rpartition("/")
                stem, dot, rest = name.partition(".")
                if member.isfile() and stem and dot and (file := tar.extractfile(member)):
                    content = file.read(min(member.size, images.MAX_BYTES + 1))
                    plain = isinstance(tar.fileobj, io.BufferedReader) and not member.issparse()
                    place = (shard, member.offset_data) if plain else None
                    yield _Member(member.name, folder + slash + stem, rest.lower(), content, place)
            # tarfile ends quietly at a cut between members, or in a header.
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end marker")
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise NcenetError(f"The shard {shard} is truncated or damaged: {brief(error)}") from error


def _label(fields: dict[str, bytes]) -> tuple[int, str] | None:
    field = next((name for name in LABEL_FIELDS if name in fields), None)
    if field is None:
        return None
    try:
        text = fields[field].decode("utf-8-sig")
        value = json.loads(text)["label"] if field == "json" else text
    except (ValueError, KeyError, TypeError):
        return None
    name = str(value).strip() if isinstance(value, int | str) else ""
    if not re.fullmatch(r"-?\d+", name):
        return (0, name) if name else None
    return (int(name), str(int(name))) if int(name) >= 0 else None  # -1 is the usual mark of an unlabelled image.
