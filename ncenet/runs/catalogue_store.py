"""The catalogue's files in a run folder: each session's arrays and thumbnails, edits, and undoing a session."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from ncenet.data.shards import as_keys
from ncenet.errors import NcenetError
from ncenet.files import publish, unpublished, writing
from ncenet.outputs import remove_output, skipped_beside
from ncenet.progress import note
from ncenet.runs import migrations
from ncenet.runs.edit_log import EditLog
from ncenet.runs.store import CHECKPOINT, MODEL, UNCHANGED_MODEL, RunStore, reading
from ncenet.runtime.first_rank import on_first_rank

if TYPE_CHECKING:
    from ncenet.discovery.catalogue import Catalogue

CATALOGUE, CENTRES, IMAGES = "catalogue.safetensors", "centres.safetensors", "images.safetensors"
THUMBNAILS, CONFUSION, ASSIGNMENTS, BATCH = "gallery.json", "confusion.json", "assignments.csv", "batch.txt"
STORED_ONCE = "frozen_covariance."  # These arrays never change, so only session 0's file has them.
Arrays = dict[str, np.ndarray]


class Thumbnail(BaseModel):
    category: int
    kind: Literal["typical", "doubtful", "outlier"]
    confidence: float
    origin: str
    webp: str  # The picture, in base64.


@dataclass(frozen=True)
class CatalogueStore:
    """All ranks call the methods that concern the edit log together. Only the first rank calls the others."""

    run: RunStore

    def edit_log(self) -> EditLog:
        """Return the run's edit log, or refuse a folder that has no catalogue."""
        if log := self.run.edit_log():
            return log
        if self.run.metadata() is None:
            raise NcenetError(f"{self.run.path} is not a run folder. Make one with `ncenet fit`.")
        raise NcenetError(f"{self.run.path} has no catalogue yet. Repeat its `ncenet fit` or `ncenet train` command.")

    def check_finished(self) -> None:
        """Refuse a run that cannot take edits or further sessions yet."""
        log = self.edit_log()
        if len(log.sessions) < log.fixed:
            raise NcenetError(
                f"{self.run.path} is an unfinished benchmark: it has no catalogue of session {len(log.sessions)}. "
                "Repeat its `ncenet train` command, with that session's shards in place."
            )

    def edit(self, change: Callable[[EditLog], EditLog]) -> EditLog:
        self.check_finished()  # This comes first, because taking the lock would create a mistyped folder.
        with self.run.lock():
            log = change(self.edit_log())
            self.run.save_edit_log(log)
        return log

    @on_first_rank
    def undo(self) -> str:
        """Take back the last step, and return a description of it. This needs no free disk space."""
        self.check_finished()
        with self.run.lock():
            log, description = self.edit_log().undone()
            folders = self._folders_from(len(log.sessions))  # This refuses links, so it comes before any change.
            self.run.shorten_edit_log(len(log.steps))
            _delete_sessions(folders)
            with suppress(NcenetError):  # If the disk is still full, the next edit or session saves the log.
                self.run.save_edit_log(log)
        return description

    @on_first_rank
    def begin_session(self, session: int, batch_checksum: str) -> None:
        """Delete what unfinished attempts left. The training of an attempt on the same batch is kept."""
        mark = self.run.session_file(session, BATCH)
        _delete_sessions(self._folders_from(session + (mark.is_file() and mark.read_text() == batch_checksum)))
        publish(mark, batch_checksum.encode())

    @on_first_rank
    def not_yet_learnt(self, keys: np.ndarray, sessions: int) -> np.ndarray:
        """Return the indices of the images that none of the first `sessions` put in a category.

        Earlier outliers are among them, unless one session already had all of these images together.
        """
        outliers, left = [], np.ones(len(keys), dtype=bool)
        for session in range(sessions):
            with reading(self.run.session_file(session, IMAGES)) as path:
                arrays = safetensors.numpy.load(path.read_bytes())
                theirs, assigned = as_keys(arrays["digests"]), arrays["categories"] >= 0
            left &= ~np.isin(keys, theirs[assigned])
            outliers.append(theirs[~assigned])
        return np.flatnonzero(left & (not any(np.isin(keys[left], earlier).all() for earlier in outliers)))

    def save_assignments(self, session: int, digests: np.ndarray, categories: np.ndarray) -> None:
        self._save_arrays(session, IMAGES, {"digests": digests, "categories": categories.astype(np.int32)})

    def catalogue(self, session: int) -> "Catalogue":
        from ncenet.discovery.catalogue import Catalogue  # It imports SciPy, which edits should not wait for.

        with reading(self.run.session_file(session, CATALOGUE)):
            return Catalogue.from_arrays(self.catalogue_arrays(session))

    def catalogue_arrays(self, session: int) -> Arrays:
        arrays: Arrays = {}
        for number in sorted({0, session}):
            with reading(self.run.session_file(number, CATALOGUE)) as path:
                saved = migrations.catalogue_arrays(safetensors.numpy.load(path.read_bytes()))
                wanted = [name for name in saved if number == session or name.startswith(STORED_ONCE)]
                arrays |= {name: _unpacked(saved[name]) if _is_matrix(name) else saved[name] for name in wanted}
        return arrays

    def save_catalogue_arrays(self, session: int, arrays: Arrays) -> None:
        kept = {name: array for name, array in arrays.items() if not (session and name.startswith(STORED_ONCE))}
        self._save_arrays(session, CATALOGUE, kept | {name: _packed(kept[name]) for name in filter(_is_matrix, kept)})

    def feature_sums(self, session: int) -> np.ndarray | None:
        """Return a session's features summed by category. Only a method with a head saves them, for the report."""
        if not self.run.session_file(0, CENTRES).exists():
            return None
        with reading(self.run.session_file(session, CENTRES)) as path:
            return safetensors.numpy.load(path.read_bytes())["sums"]

    def save_feature_sums(self, session: int, sums: np.ndarray) -> None:
        self._save_arrays(session, CENTRES, {"sums": sums})

    def thumbnails(self, session: int) -> list[Thumbnail]:
        with reading(self.run.session_file(session, THUMBNAILS)) as path:
            return [Thumbnail(**entry) for entry in migrations.thumbnails(json.loads(path.read_bytes()))]

    def save_thumbnails(self, session: int, thumbnails: Sequence[Thumbnail]) -> None:
        publish(self.run.session_file(session, THUMBNAILS), json.dumps([dict(one) for one in thumbnails]).encode())

    def confusion(self, session: int) -> np.ndarray:
        with reading(self.run.session_file(session, CONFUSION)) as path:
            return np.array(json.loads(path.read_bytes()))

    def save_confusion(self, session: int, counts: np.ndarray) -> None:
        publish(self.run.session_file(session, CONFUSION), json.dumps(counts.tolist()).encode())

    def _save_arrays(self, session: int, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {key: np.require(array, requirements="C") for key, array in arrays.items()}
        publish(self.run.session_file(session, name), safetensors.numpy.save(contiguous))

    def _folders_from(self, first: int) -> list[tuple[Path, Path]]:
        """Return each session's folder and TensorBoard folder, last first. A folder after a gap is the user's own."""
        numbers = itertools.takewhile(lambda number: self.run.session_file(number, "").exists(), itertools.count(first))
        return [(self.run.session_file(number, ""), self.run.tensorboard(number)) for number in numbers][::-1]


def _delete_sessions(folders: list[tuple[Path, Path]]) -> None:
    """Delete what those sessions wrote. A user's own files and edited tables stay."""
    for folder, logs in folders:
        table = folder / ASSIGNMENTS
        names = BATCH, MODEL, UNCHANGED_MODEL, CHECKPOINT, CATALOGUE, CENTRES, IMAGES, THUMBNAILS
        ours = [*(folder / name for name in names), *logs.glob("events.out.tfevents.*")]
        with writing(folder):
            for path in (*ours, *map(unpublished, [*ours, table, skipped_beside(table)])):
                path.unlink(missing_ok=True)
            for path in (table, skipped_beside(table)):
                remove_output(path)
        for emptied in (logs, folder):
            with suppress(OSError):
                emptied.rmdir()
        if folder.exists():
            note(f"Kept what may be your own work in {folder}.")


def _is_matrix(name: str) -> bool:
    return name.endswith(".matrix")


def _packed(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangle, row by row, if the matrix is exactly symmetric."""
    return matrix[np.tri(len(matrix), dtype=bool)] if np.array_equal(matrix, matrix.T) else matrix


def _unpacked(stored: np.ndarray) -> np.ndarray:
    if stored.ndim == 2:
        return stored
    lower = np.tri(math.isqrt(2 * len(stored)), dtype=bool)
    matrix = np.empty(lower.shape, stored.dtype)
    matrix[lower] = matrix.T[lower] = stored
    return matrix
