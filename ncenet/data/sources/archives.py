"""Reading one tar, local or at a URL, with the webdataset library. No shell command is ever run."""

import heapq
import http.client
import lzma
import posixpath
import re
import tarfile
import tempfile
import urllib.request
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from ncenet.data.images import MAX_BYTES, TOO_LARGE
from ncenet.data.sources.names import annotations, is_image
from ncenet.data.sources.sample import Sample, unused
from ncenet.errors import NcenetError, brief
from ncenet.files import is_litter, public_name, why_hidden, writing

TIMEOUT_SECONDS = 60
METADATA = re.compile(r"__[^/]*__($|/)")
MAX_LINKS = 40  # The longest chain of links that is followed.
Shard = Path | str  # A str is a URL.


class Archive:
    """An open, uncompressed tar. `permanent` says whether `path` can still be read after the archive is closed.

    The headers are read first, because webdataset skips links and does not notice a tar truncated between members.
    """

    def __init__(self, tar: tarfile.TarFile, path: Path, permanent: bool) -> None:
        self._tar, self._path, self._permanent = tar, path, permanent
        self._headers = [one for one in tar if not one.isdir() and not any(map(is_litter, one.name.split("/")))]
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end marker")
        if any(block.strip(b"\0") for block in iter(partial(tar.fileobj.read, 2**20), b"")):
            raise tarfile.ReadError("more follows its end marker, as when tars are joined with `cat`")
        self.names = [header.name for header in self._headers]
        self._by_name = {posixpath.normpath(header.name): header for header in self._headers}
        self._annotations = annotations(self.names)

    def members(self) -> Iterator[Sample]:
        """Yield the members in the tar's order, each with its name as its origin."""
        plain: dict[str, deque[tarfile.TarInfo]] = defaultdict(deque)  # A tar may hold one name twice.
        special = {name for name, header in zip(self.names, self._headers, strict=True) if self._is_special(header)}
        for header in self._headers:
            if header.name not in special:
                plain[header.name].append(header)
        others = ((one.offset, self._read_special(one)) for one in self._headers if one.name in special)
        for _, sample in heapq.merge(self._read_plain(plain), others, key=lambda pair: pair[0]):
            if sample:
                yield sample

    def _read_plain(self, headers: dict[str, deque[tarfile.TarInfo]]) -> Iterator[tuple[int, Sample | None]]:
        from webdataset.tariterators import tar_file_iterator

        with self._path.open("rb") as stream:
            for file in tar_file_iterator(stream, select_files=lambda name: bool(headers.get(name))):
                header = headers[file["fname"]].popleft()
                yield header.offset, self._sample(header.name, header, file["data"])

    def _is_special(self, header: tarfile.TarInfo) -> bool:
        """Return whether a member bypasses webdataset: it is not a regular file, is too large, or is left out."""
        return not header.isreg() or header.size > MAX_BYTES or bool(self._why_left_out(header.name))

    def _read_special(self, header: tarfile.TarInfo) -> Sample | None:
        if reason := self._why_left_out(header.name):
            return unused(header.name, reason) if is_image(header.name) else None
        target = self._resolve_link(header)
        if target is None or not (file := self._tar.extractfile(target)):
            return unused(header.name, "neither a file nor a link to a file in the same tar")
        if target.size > MAX_BYTES:
            return unused(header.name, TOO_LARGE)
        return self._sample(header.name, target, file.read())

    def _why_left_out(self, name: str) -> str:
        if METADATA.match(name):
            return "in a folder whose name marks it as WebDataset's metadata"
        hidden = (why_hidden(part) for part in name.split("/") if part not in (".", ".."))
        return next(filter(None, hidden), self._annotations.get(name, ""))

    def _resolve_link(self, header: tarfile.TarInfo) -> tarfile.TarInfo | None:
        for _ in range(MAX_LINKS):
            if not (header.issym() or header.islnk()):
                return header
            start = posixpath.dirname(header.name) if header.issym() else ""
            if not (target := self._by_name.get(posixpath.normpath(posixpath.join(start, header.linkname)))):
                break
            header = target
        return None

    def _sample(self, name: str, header: tarfile.TarInfo, content: bytes) -> Sample:
        place = (self._path, header.offset_data) if self._permanent and not header.issparse() else None
        return Sample(name, (0, ""), False, content, place).unzipped()


@contextmanager
def open_archive(shard: Shard) -> Iterator[Archive]:
    """Open a shard. A remote or compressed one is first copied to a temporary folder as a plain tar."""
    try:
        with tempfile.TemporaryDirectory(prefix="ncenet-") as scratch:
            path = shard if isinstance(shard, Path) else _download(shard, Path(scratch, "download"))
            with path.open("rb") as file, tarfile.open(fileobj=file) as tar:
                if tar.fileobj is not file:
                    assert tar.fileobj is not None
                    tar.fileobj.seek(0)
                    path = _copy(tar.fileobj, Path(scratch, "plain"))
            with tarfile.open(path, "r:") as tar:
                yield Archive(tar, path, permanent=path == shard)
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise NcenetError(f"The shard {public_name(shard)} is truncated or damaged: {brief(error)}") from error


def _download(url: str, path: Path) -> Path:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            _copy(response, path)
            if response.length:  # Reading in blocks raises no error when the connection drops.
                raise ConnectionError(f"the connection was cut, with {response.length:,} bytes still to come")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NcenetError(f"Cannot download {public_name(url)}: {brief(error)}. Repeat the command.") from error
    return path


def _copy(source: IO[bytes] | Any, path: Path) -> Path:
    """Copy a stream to `path`. Only write errors become an NcenetError here, so the caller can report read errors."""
    with writing(path):
        target = path.open("wb")
    with target:
        while block := source.read(2**20):
            with writing(path):
                target.write(block)
                target.flush()
    return path
