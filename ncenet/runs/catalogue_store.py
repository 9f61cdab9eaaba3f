"""The catalogue's files in a run folder. Only the first rank comes here, and a writer holds the folder's lock."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from ncenet.data.shards import as_keys
from ncenet.errors import NcenetError, brief
from ncenet.files import exclusive, publish, unpublished, writing
from ncenet.outputs import remove_output, skipped_beside
from ncenet.progress import note
from ncenet.runs.edit_log import EditLog
from ncenet.runs.store import CHECKPOINT, MODEL, RunStore

if TYPE_CHECKING:
    from ncenet.discovery.catalogue import Catalogue

CATALOGUE, IMAGES, GALLERY, CONFUSION = "catalogue.safetensors", "images.safetensors", "gallery.json", "confusion.json"
CENTRES, ASSIGNMENTS, BATCH = "centres.safetensors", "assignments.csv", "batch.txt"


@dataclass(frozen=True)
class CatalogueStore:
    run: RunStore

    def path(self, session: int, name: str) -> Path:
        return self.run.file(f"sessions/{session}/{name}")

    def history(self) -> EditLog:
        """Of a run that has a catalogue."""
        if history := self.run.history():
            return history
        if self.run.record() is None:
            raise NcenetError(f"{self.run.path} is not a run folder. Make one with `ncenet fit`.")
        raise NcenetError(f"{self.run.path} has no catalogue yet. Repeat its `ncenet fit` or `ncenet train` command.")

    def finished(self) -> EditLog:
        """Of a run that is open to further sessions and to edits."""
        history = self.history()
        if len(history.sessions) < history.fixed:
            raise NcenetError(
                f"{self.run.path} is an unfinished benchmark: it has no catalogue of session {len(history.sessions)}. "
                "Repeat its `ncenet train` command, with that session's shards in place."
            )
        return history

    def edit(self, change: Callable[[EditLog], EditLog]) -> EditLog:
        self.finished()  # Taking the lock would create a mistyped folder.
        with exclusive(self.run.path):
            history = change(self.history())
            self.run.save_history(history)
        return history

    def undo(self) -> str:
        """Take back the last step, and say what that was. It needs no free space."""
        self.finished()
        with exclusive(self.run.path):
            history, undone = self.history().undone()
            left = self._sessions_from(len(history.sessions))  # Before any change, as it refuses links.
            self.run.shorten_history(len(history.steps))
            self._discard(left)
            with suppress(NcenetError):  # On a disk that is still full, the next edit or session saves it.
                self.run.save_history(history)
        return undone

    def _sessions_from(self, first: int) -> list[tuple[Path, Path]]:
        """The folder and the TensorBoard folder of each, last first. One past a gap in the numbers is a user's own."""
        numbers = itertools.takewhile(lambda number: self.path(number, "").exists(), itertools.count(first))
        return [(self.path(number, ""), self.run.board(number)) for number in numbers][::-1]

    def _discard(self, sessions: list[tuple[Path, Path]]) -> None:
        """Delete what those sessions wrote. A user's own files and edited tables stay."""
        for folder, board in sessions:
            table = folder / ASSIGNMENTS
            ours = [folder / name for name in (BATCH, MODEL, CHECKPOINT, CATALOGUE, CENTRES, IMAGES, GALLERY)]
            ours += board.glob("events.out.tfevents.*")
            with writing(folder):
                for path in (*ours, *map(unpublished, [*ours, table, skipped_beside(table)])):
                    path.unlink(missing_ok=True)
                for path in (table, skipped_beside(table)):
                    remove_output(path)
            for emptied in (board, folder):
                with suppress(OSError):
                    emptied.rmdir()
            if folder.exists():
                note(f"Kept what may be your own work in {folder}.")

    def begin(self, session: int, batch: str) -> None:
        """Keep the training that an unfinished attempt at this session did, if that was on the same images."""
        mark = self.path(session, BATCH)
        self._discard(self._sessions_from(session + (mark.is_file() and mark.read_text() == batch)))
        publish(mark, batch.encode())

    def catalogue(self, session: int) -> "Catalogue":
        from ncenet.discovery.catalogue import Catalogue

        with self._reading(session, CATALOGUE) as path:
            return Catalogue.from_arrays(safetensors.numpy.load(path.read_bytes()))

    def points(self, history: EditLog) -> np.ndarray:
        """A unit vector for each of the categories, in order. It is zero for one that has no image."""
        from ncenet.discovery.clusters import group_sums
        from ncenet.discovery.whitening import unit

        last = len(history.sessions) - 1
        ids, places = np.unique(history.groups(), return_inverse=True)
        if self.path(last, CENTRES).exists():
            parts = []
            for session in range(last + 1):
                with self._reading(session, CENTRES) as path:
                    parts.append(safetensors.numpy.load(path.read_bytes())["sums"])
            owners = np.concatenate([places[: len(part)] for part in parts])
            return unit(group_sums(np.concatenate(parts), owners, len(ids))[0])
        catalogue = self.catalogue(last)
        prototypes, owners = catalogue.prototypes, places[catalogue.prototypes.owners]
        sums, _ = group_sums(prototypes.means * prototypes.counts[:, None], owners, len(ids))
        return catalogue.spread.space.points(sums / np.bincount(owners, prototypes.counts)[:, None])

    def unlearnt(self, keys: np.ndarray, sessions: int) -> np.ndarray:
        """Which of some images a further session may learn from: those that the first `sessions` put in no category.

        So outliers get another chance, unless one of those sessions already had all of these together.
        """
        met, left = [], np.ones(len(keys), dtype=bool)
        for session in range(sessions):
            with self._reading(session, IMAGES) as path:
                arrays = safetensors.numpy.load(path.read_bytes())
                theirs, placed = as_keys(arrays["digests"]), arrays["categories"] >= 0
            left &= ~np.isin(keys, theirs[placed])
            met.append(theirs[~placed])
        return np.flatnonzero(left & (not any(np.isin(keys[left], outliers).all() for outliers in met)))

    def read_json(self, session: int, name: str) -> Any:
        with self._reading(session, name) as path:
            return json.loads(path.read_bytes())

    def write_json(self, session: int, name: str, content: object) -> None:
        publish(self.path(session, name), json.dumps(content).encode())

    def write_arrays(self, session: int, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        whole = {key: np.require(array, requirements="C") for key, array in arrays.items()}
        publish(self.path(session, name), safetensors.numpy.save(whole))

    @contextmanager
    def _reading(self, session: int, name: str) -> Iterator[Path]:
        path = self.path(session, name)
        try:
            yield path
        except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
            raise NcenetError(f"{path} is missing or damaged ({brief(error)}). Restore it from a copy.") from error
