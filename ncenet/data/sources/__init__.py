"""Readers for image sources. Each yields a stream of `Sample`s, which includes the files that it skips."""

import itertools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ncenet.data.manifest import is_prepared
from ncenet.data.sources import builtin, folders, tables, tars, tiny_imagenet
from ncenet.data.sources.names import is_image
from ncenet.data.sources.sample import Sample, origin_of, unused
from ncenet.data.sources.walking import Entry, walk
from ncenet.errors import NcenetError
from ncenet.files import is_url, user_path

__all__ = ["Sample", "read_source", "read_unlabelled"]


def read_source(source: str | Path, download_to: Path | None = None) -> Iterator[Sample]:
    """Detect a labelled source's layout and read it. Class names are normalised to NFC, as file systems differ."""
    samples = tars.read(tars.find(source)) if is_url(source) else _read_local(source, download_to)
    return (one._replace(label=(one.label[0], unicodedata.normalize("NFC", one.label[1]))) for one in samples)


def read_unlabelled(source: str | Path) -> Iterator[Sample]:
    """Read one image, every file under a folder, or the images in tar shards."""
    if is_url(source):
        return tars.read_unlabelled(tars.find(source))
    path = user_path(source)
    if is_prepared(path):
        raise NcenetError(f"{path} is the output of `ncenet prepare`. Name one of its parts, such as {path / 'test'}.")
    found = list(walk(path, into_exports=True)) if path.is_dir() else [Entry(path)] * path.exists()
    shards = [] if any(is_image(entry.path.name) and not entry.reason for entry in found) else tars.find(path)
    if not shards and not path.exists():
        raise NcenetError(f"{path} does not exist.")
    taken = set(shards)
    return itertools.chain(tars.read_unlabelled(shards), (entry.sample() for entry in found if entry.path not in taken))


def _read_local(source: str | Path, download_to: Path | None) -> Iterator[Sample]:
    """Read a local or built-in source. A local source takes precedence over a built-in data set of its name."""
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
        taken = set(shards)
        others = [entry for entry in (walk(path) if path.is_dir() else []) if entry.path not in taken]
        skipped = (unused(origin_of(entry.path, path), entry.reason or "outside the shards") for entry in others)
        return itertools.chain(tars.read(shards), skipped)
    if path.is_dir():
        return folders.read(path)
    problem = "is not a folder, a table or a .tar shard" if path.exists() else "does not exist"
    raise NcenetError(f"The source {path} {problem}. The built-in sources are: {', '.join(builtin.NAMES)}.")
