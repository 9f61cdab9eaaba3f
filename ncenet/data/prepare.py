"""Turning a source into a prepared data folder: check the images, split them into sessions, and write shards."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from ncenet.config import Protocol
from ncenet.data import images
from ncenet.data.manifest import (
    MANIFEST,
    NEEDS_DISPLAY,
    SOURCE,
    STAGING,
    Manifest,
    SessionClasses,
    Split,
    session_split,
)
from ncenet.data.screening import screen
from ncenet.data.shard_writer import Entry, write_shards
from ncenet.data.sources import Sample
from ncenet.data.splitting import split_images
from ncenet.errors import NcenetError
from ncenet.files import exclusive, occupied, publish, writing
from ncenet.outputs import printable
from ncenet.progress import bar, note

SKIPPED = "skipped.json"
CHECK_DECODING = images.Decoding(short_side=32)  # Shards store the original bytes, so a small decode is enough.


@dataclass(frozen=True, slots=True)
class _Image:
    """A checked image. Its bytes are at `offset` in the spool, a temporary file."""

    origin: str
    label: tuple[int, str]
    test: bool
    extension: str
    digest: bytes
    offset: int
    size: int


def prepare(samples: Iterable[Sample], folder: Path, protocol: Protocol, seed: int) -> Manifest:
    """Write the shards and then the manifest. A repeat restores damaged shards, but never replaces other data."""
    staging = folder / STAGING
    if any(path.is_symlink() for path in (staging, *staging.glob("*"))):
        raise NcenetError(f"{staging} is or holds a symbolic link, which ncenet did not make. Remove it.")
    moving = (staging / MANIFEST).exists()  # An earlier run was killed while it moved its files into place.
    existing = Manifest.load(folder) if (folder / MANIFEST).exists() else None
    if existing is None and occupied(folder) and not moving:
        raise NcenetError(f"{folder} is not empty and is not a prepared data folder. Choose another.")
    other_data = NcenetError(f"{folder} holds data of another source, protocol or seed. Choose another folder.")
    if existing and (existing.protocol, existing.seed) != (protocol, seed):
        raise other_data
    with exclusive(folder), writing(folder):
        if moving:
            _move_into_place(staging, folder)
            existing = Manifest.load(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            manifest = _write(samples, staging, protocol, seed)
            if existing and existing.checksum != manifest.checksum:
                raise other_data
            publish(staging / MANIFEST, manifest.model_dump_json().encode())
        except BaseException:
            shutil.rmtree(staging)
            raise
        _move_into_place(staging, folder)
    return manifest


def _move_into_place(staging: Path, folder: Path) -> None:
    for path in sorted(staging.rglob("*.*"), key=lambda path: path.name == MANIFEST):
        target = folder / path.relative_to(staging)
        target.parent.mkdir(exist_ok=True)
        path.replace(target)
    shutil.rmtree(staging)


def _write(samples: Iterable[Sample], staging: Path, protocol: Protocol, seed: int) -> Manifest:
    # A source is read once in order, but shards are shuffled, so the images are first spooled to a temporary file.
    with tempfile.TemporaryFile(dir=staging) as spool:
        found = _check_and_spool(samples, spool, staging)
        contents = ascii(sorted((image.digest, image.label, image.test) for image in found))
        publish(staging / SOURCE, hashlib.sha256(contents.encode()).hexdigest().encode())
        order = sorted({image.label for image in found if not image.test})
        if protocol.class_order is not None:
            order = [order[at] for at in np.random.default_rng([protocol.class_order, 4]).permutation(len(order))]
        numbers = {label: number for number, label in enumerate(order)}
        if test_only := sorted({image.label[1] for image in found if image.label not in numbers}):
            raise NcenetError(f"The test class '{test_only[0]}' has no training image. Check its name in both parts.")
        labels = np.array([numbers[image.label] for image in found], dtype=int)
        test = np.array([image.test for image in found], dtype=bool)
        classes = [name for _, name in order]
        chosen = split_images(protocol, seed, classes, labels, test, _find_copies(found))
        seen = [0, *(protocol.classes_seen(session) for session in range(protocol.sessions + 1))]
        if not test.any():
            note(f"The source has no test set of its own, so {protocol.test:.0%} of each class is held out.")
        if len(classes) > seen[-1]:
            note(f"The protocol uses the first {seen[-1]} of the source's {len(classes)} classes.")

        def entries(name: str, labelled: bool) -> Iterator[Entry]:
            for index in bar(f"Writing {name}", "images", chosen[name]):
                spool.seek(found[index].offset)
                yield Entry(spool.read(found[index].size), found[index].extension, labels[index] if labelled else None)

        splits = {}
        for name, indices in chosen.items():
            labelled = name in (session_split(0), "validation", "test")
            answers = {"labels": labels[indices].tolist(), "origins": [found[index].origin for index in indices]}
            publish(staging / "answers" / f"{name}.json", json.dumps(answers).encode())
            shards = write_shards(staging, name, entries(name, labelled))
            splits[name] = Split(count=len(indices), labels=answers["labels"] if labelled else None, shards=shards)
    sessions = [SessionClasses(new_classes=list(range(seen[at], seen[at + 1]))) for at in range(protocol.sessions + 1)]
    names = [name.encode(errors="replace").decode() for name in classes[: seen[-1]]]
    return Manifest(protocol=protocol, seed=seed, classes=names, sessions=sessions, splits=splits).sealed()


def _check_and_spool(samples: Iterable[Sample], spool: IO[bytes], staging: Path) -> list[_Image]:
    found: list[_Image] = []
    skipped: dict[str, str] = {}
    example = ""  # The first image that needs backbone.pixels=displayed.
    for sample, content, (extension, _, needs_display) in screen(samples, skipped, CHECK_DECODING):
        if needs_display and not example:
            example = sample.origin
        place = spool.tell(), len(content)
        found.append(_Image(sample.origin, sample.label, sample.test, extension, images.digest(content), *place))
        spool.write(content)
    if example:
        publish(staging / NEEDS_DISPLAY, printable(example).encode())
    if skipped:
        origin, reason = next(iter(skipped.items()))
        note(f"Skipped {len(skipped)} file(s), such as {origin} ({reason}). {SKIPPED} lists them all.")
        publish(staging / SKIPPED, json.dumps(skipped, indent=1).encode())
    return found


def _find_copies(found: list[_Image]) -> np.ndarray:
    """Return a mask of the training images that are byte-identical to a test image or an earlier training image."""
    known = {image.digest for image in found if image.test}
    copies = np.zeros(len(found), dtype=bool)
    for index, image in enumerate(found):
        copies[index] = not image.test and image.digest in known
        known.add(image.digest)
    if copies.any():
        note(f"Left out {copies.sum()} exact copies of other images, so that no two splits share one.")
    return copies
