"""The places that images come from. Each is read as a stream of `Sample`s."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from ncenet.data.manifest import is_prepared
from ncenet.data.sources import builtin, folders, tables, tars, tiny_imagenet
from ncenet.data.sources.sample import Sample, from_file, is_image
from ncenet.errors import NcenetError
from ncenet.files import user_path

__all__ = ["Sample", "read_source", "read_unlabelled"]


def read_source(source: str | Path, download_to: Path | None = None) -> Iterator[Sample]:
    """Recognise a source by its layout. A folder of that name comes before a built-in data set."""
    path = user_path(source)
    prepared = is_prepared(path)
    if str(source).lower() in builtin.NAMES and (prepared or not path.exists()):
        return builtin.read(str(source).lower(), download_to)
    if prepared:
        raise NcenetError(f"{path} is the output of `ncenet prepare`. Train on it, or prepare the original source.")
    if path.is_file() and path.suffix.lower() in tables.SUFFIXES:
        return tables.read(path)
    if path.is_dir():
        if found := builtin.find(path):
            return builtin.read(*found)
        if tiny_imagenet.matches(path):
            return tiny_imagenet.read(path)
    if shards := tars.find(path):
        return tars.read(shards)
    if path.is_dir():
        return folders.read(path)
    problem = "is not a folder, a table or a .tar shard" if path.exists() else "does not exist"
    raise NcenetError(f"The source {path} {problem}. The built-in sources are: {', '.join(builtin.NAMES)}.")


def read_unlabelled(source: str | Path) -> Iterator[Sample]:
    """One image, every file under a folder, or the images in shards."""
    path = user_path(source)
    if is_prepared(path):
        raise NcenetError(f"{path} is the output of `ncenet prepare`. Name one of its parts, such as {path / 'test'}.")
    files = list(folders.files_under(path)) if path.is_dir() else [path]
    shards = [] if any(map(is_image, files)) else tars.find(path)
    if not shards and not path.exists():
        raise NcenetError(f"{path} does not exist.")
    others = [file for file in files if file not in shards] if path.exists() else []
    return itertools.chain(tars.read_unlabelled(shards), map(from_file, others))
