"""Tests for reading tars that other tools wrote, on disk and at a URL."""

import gzip
import io
import os
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import ncenet
from ncenet import NcenetError
from ncenet.data.collection import collect
from ncenet.data.images import Decoding
from ncenet.data.manifest import Manifest
from ncenet.data.shard_writer import Entry, write_shards
from ncenet.data.shards import ImageSet
from ncenet.data.sources import read_source, read_unlabelled
from tests.support import ROOT, encoded, picture, protocol_file, snapshot

PNG = encoded(picture(0, 0))


def pack(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return path


def labels(source):
    return [one.label[1] if isinstance(one.content, bytes) else one.origin for one in read_source(source)]


@pytest.mark.parametrize("compression", ["", "gz", "xz", "bz2"])
def test_a_tar_gives_what_its_folder_gives(tmp_path, compression):
    (folder := tmp_path / "in").mkdir()
    for index, name in enumerate(["a.jpg", "a.mask.png", "b.jpe", "bare", "c.1.jpg", "c.2.jpg", "._a.jpg"]):
        picture(0, index).save(folder / name, "JPEG")
    picture(1, 0).save(folder / "d.avif")
    (folder / "e.jpg.gz").write_bytes(gzip.compress(encoded(picture(2, 0), "JPEG")))
    (folder / "notes.md").write_text("no image")
    (folder / "soft.jpg").symlink_to("a.jpg")
    (folder / "broken.jpg").symlink_to("nowhere")
    os.link(folder / "b.jpe", folder / "hard.jpg")
    with tarfile.open(shard := tmp_path / f"in.tar.{compression}".rstrip("."), f"w:{compression}") as tar:
        tar.add(folder, "in")

    def read(source):
        with collect(read_unlabelled(source), source, Decoding(32)) as found:
            used = {origin.rpartition("/")[2]: found.read(at) for at, origin in enumerate(found.origins)}
            return used, sorted(origin.rpartition("/")[2] for origin in found.skipped)

    used, skipped = read(shard)
    assert (used, skipped) == read(folder)
    assert (len(used), skipped) == (9, ["a.mask.png", "broken.jpg", "notes.md"])


def test_a_link_in_a_tar_never_reaches_the_file_system(tmp_path):
    (tmp_path / "private.png").write_bytes(PNG)
    (tmp_path / "link.png").symlink_to(tmp_path / "private.png")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "link.png", "link.png")
    (sample,) = read_unlabelled(tmp_path / "a.tar")
    assert "link to a file in the same tar" in str(sample.content)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("A member was unpickled.",)


def test_webdatasets_conventions(tmp_path):
    members = [("__meta__", b"{}"), ("__meta__/cover.png", PNG), ("README", b"")]
    for key, fields in enumerate(
        [
            {"txt": b"cat\n"},
            {"json": b'{"label": "ship"}', "txt": b"a caption"},
            {"json": b'{"width": 20}', "txt": b"fox"},
            {"json": b"7", "coarse.json": b"1"},
            {"cls.gz": gzip.compress(b"3"), "mask.png": PNG, "pkl": pickle.dumps(Bomb())},
        ]
    ):
        members += [(f"{key}.{field}", content) for field, content in {"PNG": PNG, **fields}.items()]
    found = labels(pack(tmp_path / "a.tar.xz", members, "w:xz"))
    listed = [f"a.tar.xz:{name}" for name in ("4.pkl", "__meta__/cover.png", "README", "4.mask.png")]
    assert found == ["cat", "ship", "fox", "7", "3", *listed]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("cat.1.png cat.1.cls cat.2.png cat.2.cls", "key ends at the first dot"),
        ("a.png b.png a.cls b.cls", r"a\.png and a\.cls lie apart"),
        ("a.cls b.cls a.png b.png", r"a\.png and a\.cls lie apart"),
        ("a.png a.png a.cls", r"holds a\.png twice"),
        ("cat/a.png ship/a.png", "class folders must be unpacked"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, names, cause):
    with pytest.raises(NcenetError, match=cause):
        labels(pack(tmp_path / "a.tar", [(name, PNG if name.endswith("png") else b"1") for name in names.split()]))


def test_joined_tars_are_refused(tmp_path):
    path = pack(tmp_path / "a.tar", [("a.png", PNG)])
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(NcenetError, match="joined with `cat`"):
        list(read_unlabelled(path))


def test_a_pipe_is_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NcenetError, match="is missing"):
        labels("pipe:touch ran; cat a.tar")
    assert not (tmp_path / "ran").exists()


def test_the_library_writes_a_released_shard_byte_for_byte(tmp_path):
    """Repeating `prepare` can restore a damaged shard only if it writes the same bytes."""
    data = ROOT / "tests/released/format-1/data"
    split = Manifest.load(data).splits["test"]
    images = ImageSet(data, split)
    entries = (Entry(images.read(at), "png", label) for at, label in enumerate(split.labels))
    assert write_shards(tmp_path, "test", entries) == split.shards


class Server(SimpleHTTPRequestHandler):
    """A file server that hangs up partway through for ?cut. For ?cut&unsized it also sends no Content-Length."""

    def send_header(self, keyword, value):
        if not (keyword == "Content-Length" and "unsized" in self.path):
            super().send_header(keyword, value)

    def copyfile(self, source, output):
        shutil.copyfileobj(io.BytesIO(source.read(20 * 1024)) if "cut" in self.path else source, output)


@pytest.fixture
def served(tmp_path):
    (folder := tmp_path / "served").mkdir()
    for shard in range(2):
        pairs = [(label, index) for label in range(5) for index in range(20 * shard, 20 * shard + 20)]
        fields = [(f"{a}-{b}", {"png": encoded(picture(a, b)), "cls": b"%d" % a}) for a, b in pairs]
        pack(folder / f"{shard}.tar", [(f"{key}.{name}", one[name]) for key, one in fields for name in one])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Server, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_shards_at_a_url_give_the_data_of_local_ones(served, tmp_path):
    ncenet.prepare(tmp_path / "served", tmp_path / "local", protocol_file(tmp_path))
    ncenet.prepare(served + "/{0..1}.tar?signature=secret", tmp_path / "remote", protocol_file(tmp_path))
    assert snapshot(tmp_path / "remote") == snapshot(tmp_path / "local")


@pytest.mark.parametrize(
    ("path", "cause"), [("0.tar?cut", "connection was cut"), ("0.tar?cut&unsized", "truncated"), ("{0..2}.tar", "404")]
)
def test_a_failed_download_leaves_nothing(served, tmp_path, path, cause):
    with pytest.raises(NcenetError, match=cause) as refusal:
        ncenet.prepare(f"{served}/{path}", tmp_path / "data", protocol_file(tmp_path))
    assert "?" not in str(refusal.value)
    assert snapshot(tmp_path / "data") == {}
