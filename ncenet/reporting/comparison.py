"""Gathering runs into the rows of a comparison. Runs that differ only in their seeds share a row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from ncenet.config import flatten
from ncenet.config.schema import is_file_method
from ncenet.errors import NcenetError
from ncenet.outputs import RUN_RECORD, printable
from ncenet.progress import note
from ncenet.runs.metadata import FREE_KEYS, RunMetadata
from ncenet.runs.migrations import make_comparable
from ncenet.runs.store import RunStore

# The columns of each kind of score: its part of results.json, and the headings of its fields.
SCORES = {
    "classifier": ("classifier", {"all": "All", "old": "Old", "new": "New", "categories": "Categories"}),
    "kmeans": ("kmeans", {"all": "k-means All", "old": "k-means Old", "new": "k-means New"}),
    "separate": ("kmeans", {"old_separate": "k-means Old*", "new_separate": "k-means New*"}),
    "incd": ("incd", {"all": "All-J", "old": "Old-J", "new_j": "New-J", "new_n": "New-N"}),
}
INSIDE = (f"*/{RUN_RECORD}", f"*/*/{RUN_RECORD}")  # Where runs are in a sweep's folder, or in a folder of sweeps.
SEEDS = {"seed", "base.seed"}
Entry = Mapping[str, Any]  # One session of results.json.


class Score(NamedTuple):
    mean: float
    deviation: float | None  # The sample standard deviation. One run has none.


@dataclass(frozen=True)
class Row:
    method: str
    count: str  # discovery.count
    settings: dict[str, str]  # The settings that tell the rows apart. Every row has the same keys.
    label: str
    runs: list[Path]
    scores: dict[str, Score | None]  # By heading.
    curves: dict[str, dict[int, Score]]  # The scores by heading and session.


class _Run(NamedTuple):
    path: Path
    metadata: RunMetadata
    sessions: dict[int, Entry]
    planned: int | None  # How many sessions its benchmark has.


def gather(paths: Sequence[Path], session: str, kinds: Sequence[str]) -> list[Row]:
    """Return the rows for `session`: a number, "last", or "mean" for the average over the incremental sessions."""
    if session not in ("last", "mean") and not session.isdecimal():
        raise NcenetError(f"The session must be a number, last or mean, not '{session}'.")
    if unknown := [kind for kind in kinds if kind not in SCORES]:
        raise NcenetError(f"There are no scores called '{unknown[0]}'. Choose among {', '.join(SCORES)}.")
    runs = list({run.path.resolve(): run for run in _runs(paths, session)}.values())
    if not runs:
        raise NcenetError("There is no finished run to compare.")
    chosen = {run.path: _chosen(run, session) for run in runs}
    if not kinds:
        joint = all("incd" in entries[-1] for entries in chosen.values())
        kinds = ["incd", "kmeans"] if joint else ["classifier", "kmeans"]
    columns = {heading: (SCORES[kind][0], name) for kind in kinds for name, heading in SCORES[kind][1].items()}

    groups, rows = _groups(runs), []
    for group, (settings, label) in zip(groups, _distinctions(groups), strict=True):
        scores, curves = {}, {}
        for heading, place in columns.items():
            scores[heading] = _score([chosen[run.path] for run in group], *place)
            common = sorted(set.intersection(*(set(run.sessions) for run in group)))
            by_session = {number: _score([[run.sessions[number]] for run in group], *place) for number in common}
            curves[heading] = {number: score for number, score in by_session.items() if score}
        config, members = group[0].metadata.config, [run.path for run in group]
        rows.append(Row(_name(group[0]), config.discovery.count, settings, label, members, scores, curves))
    return rows


def _runs(paths: Sequence[Path], session: str) -> Iterator[_Run]:
    """Yield each run, and the finished runs in each sweep's folder. Skip files that a shell pattern also matched."""
    parents = {path.parent for path in paths if path.is_dir()}
    for path in paths:
        inside = (
            []
            if (path / RUN_RECORD).exists()
            else sorted(file.parent for pattern in INSIDE for file in path.glob(pattern))
        )
        if not inside and not (path.is_file() and path.parent in parents):
            yield _read(path)
        for folder in inside:
            try:
                _chosen(run := _read(folder), session)
                yield run
            except NcenetError as error:
                note(f"Left out: {error}")


def _read(path: Path) -> _Run:
    folder = RunStore(path)
    metadata, log = folder.metadata(), folder.edit_log()
    if metadata is None:
        raise NcenetError(f"{path} is not a run folder.")
    sessions = {entry["session"]: entry for entry in folder.results()["sessions"]}
    if not sessions:
        raise NcenetError(f"{path} has no scores. Only `ncenet train` makes them, after each session.")
    return _Run(path, metadata, sessions, log.fixed if log else None)


def _chosen(run: _Run, session: str) -> list[Entry]:
    last = run.planned - 1 if run.planned else max(run.sessions)
    numbers = {"last": [last], "mean": range(min(1, last), last + 1)}.get(session) or [int(session)]
    if missing := [number for number in numbers if number not in run.sessions]:
        remedy = f"Its last is {last}." if missing[0] > last else "Finish the run, or choose an earlier --session."
        raise NcenetError(f"{run.path} has no scores for session {missing[0]}. {remedy}")
    return [run.sessions[number] for number in numbers]


def _score(runs: Sequence[Sequence[Entry]], part: str, name: str) -> Score | None:
    """Average each run over its sessions, and return the mean and deviation over the runs."""
    values = [[entry.get(part, {}).get(name) for entry in entries] for entries in runs]
    if any(None in own for own in values):
        return None
    means = list(map(fmean, values))
    return Score(fmean(means), stdev(means) if len(means) > 1 else None)


def _name(run: _Run) -> str:
    method = run.metadata.config.method
    return printable(Path(method).name) if is_file_method(method) else method


def _identity(run: _Run) -> dict[str, Any]:
    """Return all that decides a run's result, apart from its seeds."""
    from ncenet.methods.registry import without_unused_sections

    metadata, ignored = run.metadata, FREE_KEYS | SEEDS
    settings = {
        key: value for key, value in flatten(without_unused_sections(metadata.config)).items() if key not in ignored
    }
    inputs = {"weights": metadata.backbone_checksum, "code": metadata.method_checksum}
    return settings | inputs | {"method": _name(run), "data": metadata.benchmark or metadata.data_checksum}


def _groups(runs: Sequence[_Run]) -> list[list[_Run]]:
    groups: dict[frozenset[Any], dict[Any, _Run]] = defaultdict(dict)
    make_comparable([run.metadata for run in runs])
    for run in runs:
        config, data = run.metadata.config, run.metadata.data_checksum
        twin = groups[frozenset(_identity(run).items())].setdefault((config.seed, config.seed_of(0), data), run)
        if twin is not run:
            raise NcenetError(
                f"{twin.path} and {run.path} have the same data, settings and seed, so they would understate the "
                "variation between runs. Leave one out."
            )
    return [list(group.values()) for group in groups.values()]


def _distinctions(groups: Sequence[Sequence[_Run]]) -> list[tuple[dict[str, str], str]]:
    """Return, for each group, its values of the keys that tell groups apart, and a short label.

    A key is left out if it differs only because each method brings its own value. incremental.epochs=0 always shows
    for a method that usually trains its sessions.
    """
    from ncenet.recipes.effects import reads
    from ncenet.recipes.loading import usual_settings

    values, usual = [_identity(group[0]) for group in groups], []
    for group, own in zip(groups, values, strict=True):
        own["data"] = _data(group, groups)
        own["code"], own["weights"] = own["code"][:8], own["weights"][:8]
        usual.append(usual_settings(group[0].metadata.config.method))

    def varies(key: str, *among: str) -> bool:
        """Return whether `key` differs between groups that agree on the keys `among`."""
        rests = [tuple(own[other] for other in among) for own in values]
        return len(set(zip(rests, (own.get(key) for own in values), strict=True))) > len(set(rests))

    def unusual(key: str, position: int) -> bool:
        return values[position].get(key) != usual[position].get(key)

    explained_by = {"code": ["method"], "weights": ["backbone.name", "backbone.image_size"]}
    keys = [
        key
        for key in dict.fromkeys(key for own in values for key in own)
        if key not in ("method", "discovery.count")
        and (varies(key, *explained_by.get(key, [])) or (key == "incremental.epochs" and not values[0][key]))
        and any(unusual(key, position) for position in range(len(groups)))
    ]
    result = []
    for position, own in enumerate(values):
        settings = {key: _text(own.get(key, "")) if reads(own["method"], key) else "" for key in keys}
        words = [f"{key}={text}" for key, text in settings.items() if text and unusual(key, position)]
        words += [f"count {own['discovery.count']}"] * varies("discovery.count", "method")
        result.append((settings, " ".join([own["method"], *words])))
    return result


def _data(group: Sequence[_Run], groups: Sequence[Sequence[_Run]]) -> str:
    """Return the names of a group's data folders, with a checksum where two have one name."""
    names: dict[str, str] = {}
    for run in (run for other in groups for run in other):
        checksum, name = run.metadata.data_checksum, Path(run.metadata.data).name
        names.setdefault(checksum, f"{name} ({checksum[:6]})" if name in names.values() else name)
    return " + ".join(sorted({names[run.metadata.data_checksum] for run in group}))


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)
