"""Someone else's WebDataset shards. Only images and labels are read: nothing is unpickled, and no URL is opened."""

import itertools
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from braceexpand import braceexpand

from ncenet.data.images import EXTENSIONS, MAX_BYTES
from ncenet.data.sources.folders import subfolders
from ncenet.data.sources.sample import TEST_NAMES, Sample
from ncenet.errors import NcenetError, brief
from ncenet.files import visible
from ncenet.progress import note

SUFFIXES = (".tar", ".tar.gz", ".tgz")
IMAGE_FIELDS = {*EXTENSIONS.values(), "jpeg", "tif", "pgm", "img", "image"}
LABEL_FIELDS = ("cls", "label", "class", "json")


def find(path: Path) -> list[Path]:
    """The shards that `path` names: one file, a brace pattern, or a folder with them in it or one level down."""
    if path.is_dir():
        folders = subfolders(path)
        found = [file for folder in (path, *folders) for file in visible(folder) if _is_shard(file)]
        # An archive left lying among class folders does not make them shards.
        nested = (file for folder in folders for file in visible(folder))
        return [] if any(file.is_dir() or file.suffix[1:].lower() in IMAGE_FIELDS for file in nested) else found
    if not _is_shard(path):
        return []
    try:
        return [path] if path.exists() else [_existing(Path(name)) for name in braceexpand(str(path))]
    except ValueError:
        raise NcenetError(f"The braces in {path} do not match.") from None


def read(shards: list[Path]) -> Iterator[Sample]:
    root = Path(os.path.commonpath([shard.absolute().parent for shard in shards]))
    names = {shard: shard.absolute().relative_to(root).as_posix() for shard in shards}
    words = {shard: set(re.findall("[a-z]+", name.lower())) for shard, name in names.items()}
    held_out = {shard for shard in shards if words[shard] & set(TEST_NAMES) and "train" not in words[shard]}
    if len(held_out) == len(shards):
        held_out = set()
    test_word = next((word for word in TEST_NAMES if any(word in words[shard] for shard in held_out)), None)
    for shard in shards:
        if shard in held_out and test_word not in words[shard]:
            note(f"Not used: {shard}.")
            continue
        for key, members in itertools.groupby(_members(shard), key=lambda member: member[0]):
            fields = [(field, content) for _, field, content in members]
            images = [content for field, content in fields if field in IMAGE_FIELDS]
            label = _label(dict(fields))
            if len(images) != 1 or label is None:
                raise NcenetError(
                    f"Sample '{key}' of {shard} needs one image and a label (.cls, or \"label\" in .json), but has "
                    f"{', '.join('.' + field for field, _ in fields)}. Unpack an archive of class folders first."
                )
            yield Sample(f"{names[shard]}:{key}", label, shard in held_out, images[0])


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _existing(shard: Path) -> Path:
    if not shard.is_file():
        raise NcenetError(f"The shard {shard} is missing.")
    return shard


def _members(shard: Path) -> Iterator[tuple[str, str, bytes]]:
    """Key, field and content of each file. As in WebDataset, a key ends at the first dot of the file's name."""
    try:
        with tarfile.open(shard) as tar:
            for member in tar:
                folder, slash, name = member.name.rpartition("/")
                stem, dot, rest = name.partition(".")
                if member.isfile() and stem and dot and (file := tar.extractfile(member)):
                    content = file.read(min(member.size, MAX_BYTES + 1))
                    yield folder + slash + stem, rest.rpartition(".")[2].lower(), content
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
        name = str(json.loads(text)["label"] if field == "json" else text).strip()
    except (ValueError, KeyError, TypeError):
        return None
    if name.isdecimal():
        return int(name), str(int(name))
    return (0, name) if name else None
