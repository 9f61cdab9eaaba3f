"""Reading WebDataset shards that other tools wrote. Only images and labels are decoded, so nothing is unpickled."""

import functools
import itertools
import json
import operator
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from braceexpand import braceexpand

from ncenet.data.sources.archives import Archive, Shard, open_archive
from ncenet.data.sources.names import TEST_NAMES, TRAIN_NAMES, is_image, without_gz
from ncenet.data.sources.sample import Sample, unused
from ncenet.data.sources.walking import has_images, subfolders
from ncenet.errors import NcenetError
from ncenet.files import is_url, public_name, user_path, visible

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2")
MAX_SHARDS = 100_000
LABEL_FIELDS = ("cls", "label", "class", "json", "jsn", "txt", "text")  # These are tried in order.
JSON_LABELS = ("label", "cls", "class", "category")


def find(source: str | Path) -> list[Shard]:
    """Return the shards in `source`: a file, a URL, a brace pattern, or a folder, which is searched one level down."""
    if is_url(source):
        return list(_expanded(str(source)))
    path = user_path(source)
    if path.is_dir():
        folders = subfolders(path)
        found: list[Shard] = [file for folder in (path, *folders) for file in visible(folder) if _is_shard(file)]
        # Class folders with a stray archive among them are still read as class folders.
        image_folders = [folder.name.lower() for folder in folders if found and has_images(folder)]
        return [] if len(image_folders) > 1 or set(image_folders) & set(TRAIN_NAMES) else found
    if not _is_shard(path):
        return []
    return [path] if path.exists() else [_existing(Path(name)) for name in _expanded(str(path))]


def read(shards: Sequence[Shard]) -> Iterator[Sample]:
    paths = {
        shard: shard.absolute() if isinstance(shard, Path) else Path("/", urlsplit(shard).path) for shard in shards
    }
    root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    names = {shard: path.relative_to(root).as_posix() for shard, path in paths.items()}
    common_words = functools.reduce(operator.and_, map(_words, names.values()))
    parts = {shard: _part(name, common_words) for shard, name in names.items()}
    test = next((word for word in TEST_NAMES if word in parts.values()), None)
    for shard in shards:
        if parts[shard] not in ("train", test):
            yield unused(names[shard], "a shard of neither the training set nor the test set")
            continue
        with open_archive(shard) as archive:
            for sample in _labelled(archive, public_name(shard)):
                yield sample._replace(origin=f"{names[shard]}:{sample.origin}", test=parts[shard] == test)


def read_unlabelled(shards: Sequence[Shard]) -> Iterator[Sample]:
    """Yield every member except the images' label files, as if the tars were folders."""
    for shard in shards:
        with open_archive(shard) as archive:
            keys = {_key(name) for name in archive.names if _is_picture(name)}
            for member in archive.members():
                if not (_field(member.origin) in LABEL_FIELDS and _key(member.origin) in keys):
                    yield member._replace(origin=f"{public_name(shard)}:{member.origin}")


def _labelled(archive: Archive, shard: str) -> Iterator[Sample]:
    from webdataset.tariterators import group_by_keys

    skipped: list[Sample] = []

    def files() -> Iterator[dict[str, object]]:
        for member in archive.members():
            if not isinstance(member.content, bytes):
                skipped.append(member)
            elif _key(member.origin) is None:
                skipped.append(unused(member.origin, "not part of any sample, as its name has no extension"))
            else:
                yield {"fname": member.origin, "data": member, "__url__": shard}

    try:
        for group in group_by_keys(files()):
            members = [member for member in group.values() if isinstance(member, Sample)]
            pictures = [member for member in members if _is_picture(member.origin)]
            shortest_last = sorted(members, key=lambda member: -len(member.origin))  # a.cls beats a.coarse.cls.
            label = _label({_field(member.origin): member.content for member in shortest_last})
            if pictures and (len(pictures) > 1 or label is None):
                raise NcenetError(_explain_bad_sample(group["__key__"], shard, members, pictures, archive.names))
            if pictures and label:
                yield pictures[0]._replace(origin=group["__key__"], label=label)
            for member in members:
                if not pictures or not (member is pictures[0] or _field(member.origin) in LABEL_FIELDS):
                    yield unused(member.origin, "neither an image nor the label of one")
    except ValueError as error:  # webdataset raises this for a duplicate name.
        raise NcenetError(f"The shard {shard} holds {str(error.args[0]).partition(': ')[0]} twice.") from error
    yield from skipped


def _explain_bad_sample(key: str, shard: str, members: list[Sample], pictures: list[Sample], names: list[str]) -> str:
    first, own = pictures[0].origin, {member.origin for member in members}
    labels = [name for name in names if _field(name) in LABEL_FIELDS]
    if len(pictures) > 1 and "." in without_gz(first)[len(key) + 1 :]:
        return (
            f"In {shard}, {first} and {pictures[1].origin} are one sample, because a WebDataset key ends at the first "
            "dot of a file's name. Rename the members so that the only dot is that of the extension."
        )
    if apart := [name for name in labels if _key(name) == key and name not in own]:
        return (
            f"In {shard}, {first} and {apart[0]} lie apart, but WebDataset needs the members of a sample next to each "
            "other. Pack it again with `tar --sort=name`."
        )
    advice = (
        "A negative or null label is not a class." if labels else "An archive of class folders must be unpacked first."
    )
    return (
        f"Sample '{key}' of {shard} needs one image and a class (in .cls or .txt, or as \"label\" in .json), but has "
        f"{', '.join(member.origin[len(key) :] for member in members)}. {advice}"
    )


def _label(fields: Mapping[str, bytes | OSError]) -> tuple[int, str] | None:
    """Return a sample's class number (or 0) and class name, or None if it has no valid label."""
    for field in LABEL_FIELDS:
        if not isinstance(content := fields.get(field), bytes):
            continue
        try:
            text = content.decode("utf-8-sig")
            value = json.loads(text) if field in ("json", "jsn") else text
        except (ValueError, RecursionError):
            return None
        if isinstance(value, dict):
            if not (found := [value[name] for name in JSON_LABELS if name in value]):
                continue
            value = found[0]
        name = str(value).strip() if isinstance(value, int | str) else ""
        if not re.fullmatch(r"-?\d{1,18}", name):
            return (0, name) if name else None
        return (int(name), str(int(name))) if int(name) >= 0 else None  # -1 is the usual mark of an unlabelled image.
    return None


def _key(name: str) -> str | None:
    from webdataset.tariterators import base_plus_ext

    return base_plus_ext(name)[0]


def _field(name: str) -> str:
    return without_gz(name).rpartition(".")[2].lower()


def _is_picture(name: str) -> bool:
    return is_image(name) or _field(name) in ("img", "image")


def _words(name: str) -> Counter[str]:
    return Counter(re.findall("[a-z]+", name.lower()))


def _part(name: str, common_words: Counter[str]) -> str:
    """Return the word of TEST_NAMES in a shard's name, or else "train".

    Words that all shards share are ignored, such as the "test" in blood_test-0.tar.
    """
    marks = [word for word in _words(name) - common_words if word in (*TRAIN_NAMES, *TEST_NAMES)]
    if len(marks) > 1:
        raise NcenetError(f"The shard {name} is named both '{marks[0]}' and '{marks[1]}'. Rename it to one of them.")
    return marks[0] if marks and marks[0] in TEST_NAMES else "train"


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _expanded(pattern: str) -> list[str]:
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        raise NcenetError(f"The braces in {public_name(pattern)} do not match.") from None
    if len(names) > MAX_SHARDS:
        raise NcenetError(f"{public_name(pattern)} names over {MAX_SHARDS:,} shards.")
    return names


def _existing(shard: Path) -> Path:
    if not shard.is_file():
        raise NcenetError(f"The shard {shard} is missing. Name several by their folder, or as train-{{0..9}}.tar.")
    return shard
