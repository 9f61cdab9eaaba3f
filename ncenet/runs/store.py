"""The run folder: where its files are, and reading and writing its metadata, edit log and results.

All ranks call a store's methods together. Only the first touches the disk, so the others need not see the folder.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from ncenet.config import Config
from ncenet.config.trust import method_checksum
from ncenet.errors import NcenetError, brief
from ncenet.files import exclusive, occupied, publish, unpublished, writing
from ncenet.outputs import RUN_RECORD
from ncenet.runs import migrations
from ncenet.runs.edit_log import EditLog
from ncenet.runs.metadata import FORMAT, RunMetadata, conflicts
from ncenet.runtime.first_rank import on_first_rank

EDIT_LOG, RESULTS, RECIPE = "catalogue.json", "results.json", "config.yaml"
MODEL, UNCHANGED_MODEL, CHECKPOINT = "model.safetensors", "model.json", "checkpoint.safetensors"
RESULTS_FORMAT = 2  # The run format in which results.json last changed.
Results = dict[str, Any]
Content = TypeVar("Content")


@dataclass(frozen=True)
class RunStore:
    path: Path

    def file(self, name: str) -> Path:
        """Return a path in the folder. Links are refused, so that someone else's run cannot reach other files."""
        path = self.path / name
        if Path(os.path.realpath(path)) != Path(os.path.realpath(self.path), name):
            raise NcenetError(
                f"{path} is reached through a symbolic link, which ncenet does not follow inside a run folder. "
                "If you trust where it leads, put a copy in the link's place."
            )
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise NcenetError(f"{path} is not an ordinary file. Restore it from a copy.")
        return path

    def session_file(self, session: int, name: str) -> Path:
        return self.file(f"sessions/{session}/{name}")

    def tensorboard(self, session: int | None = None) -> Path:
        """Return the TensorBoard folder of a session, or that of the scores."""
        return self.file("tensorboard/" + ("results" if session is None else f"session-{session}"))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder if it is missing, and be its only writer. Every method that writes needs this."""
        with ExitStack() as held:
            on_first_rank(held.enter_context)(exclusive(self.path))
            yield

    # Metadata

    @on_first_rank
    def metadata(self) -> RunMetadata | None:
        return self._read(RUN_RECORD, lambda fields: RunMetadata.model_validate(migrations.metadata(fields)))

    @on_first_rank
    def save_metadata(self, metadata: RunMetadata) -> None:
        publish(self.path / RUN_RECORD, metadata.model_dump_json(indent=1).encode())

    def continued(self, config: Config, data_checksum: str | None = None) -> Config:
        """Check that `config` may start or continue this run, and return it with the run's values for `auto`."""
        started, has_weights = self.metadata(), self._has_weights()
        if started is None:
            if on_first_rank(occupied)(self.path):
                raise NcenetError(f"{self.path} is not empty and is not a run folder. Choose another --run.")
            return config
        config = migrations.under_started_name(config, started.config).resolve_auto_like(started.config)
        if changed := conflicts(started.config, config):
            raise NcenetError(
                f"{self.path} was started with {'; '.join(changed)}. Repeat its settings, or choose another --run."
            )
        if started.method_checksum != method_checksum(config) and has_weights:
            raise NcenetError(
                f"{self.path} was started with other code than {config.method} has. "
                f"Delete that run, or use another folder. `train --base` can keep its base session."
            )
        if data_checksum not in (None, started.data_checksum):
            raise NcenetError(f"{self.path} was started on other data, then in {started.data}. Choose another --run.")
        return config

    def check_backbone(self, checksum: str) -> None:
        if (started := self.metadata()) and started.backbone_checksum != checksum:
            source = started.config.backbone.weights or started.config.backbone.name
            raise NcenetError(f"{self.path} was started on other pretrained weights, then in {source}.")

    @on_first_rank
    def start(self, new: RunMetadata) -> None:
        """Write the metadata of a new run, or check that it matches the run that is here and record any moved files."""
        self.continued(new.config, new.data_checksum)
        self.check_backbone(new.backbone_checksum)
        old, recipe = self.metadata(), self.file(RECIPE)
        metadata = new.model_copy(update=old.model_dump(include={"hardware", "versions", "base"})) if old else new
        self.save_metadata(metadata)
        if not (old and recipe.exists()) or recipe.read_bytes() == _as_recipe(old.config):  # Keep an edited one.
            publish(recipe, _as_recipe(metadata.config))
        self.delete_used_checkpoints()

    # The edit log

    @on_first_rank
    def edit_log(self) -> EditLog | None:
        log = self._read(EDIT_LOG, lambda fields: EditLog.model_validate(migrations.edit_log(fields)))
        if log and (marks := self._undo_marks()):
            return log.model_copy(update={"steps": log.steps[: min(marks.values())]})
        return log

    @on_first_rank
    def save_edit_log(self, log: EditLog) -> None:
        current = self._undo_marks()
        for stale in set(self.path.glob("undone-*-*.mark")) - current.keys():  # It might match the new content.
            stale.unlink()
        publish(self.path / EDIT_LOG, log.model_dump_json().encode())
        for mark in current:
            mark.unlink()

    @on_first_rank
    def shorten_edit_log(self, steps: int) -> None:
        """Keep only the first `steps`. An empty file records that, because a full disk has no room for a new log."""
        with writing(self.path):
            (self.path / f"undone-{self._edit_log_checksum()}-{steps}.mark").touch(exist_ok=False)

    def _undo_marks(self) -> dict[Path, int]:
        """Return the marks that apply to the log on disk, with the number of steps that each keeps."""
        marks = {mark: mark.stem.split("-") for mark in self.path.glob("undone-*-*.mark")}
        return {
            mark: int(words[2])
            for mark, words in marks.items()
            if words[1] == self._edit_log_checksum() and words[2].isdecimal()
        }

    def _edit_log_checksum(self) -> str:
        path = self.file(EDIT_LOG)
        return hashlib.sha256(path.read_bytes() if path.exists() else b"").hexdigest()[:16]

    # Progress and results

    @on_first_rank
    def trained_sessions(self) -> list[int]:
        names = {path.parent.name for name in (MODEL, UNCHANGED_MODEL) for path in self.path.glob(f"sessions/*/{name}")}
        return sorted(int(name) for name in names if name.isdecimal())

    def catalogued_sessions(self) -> range:
        return range(len(log.sessions) if (log := self.edit_log()) else 0)

    def finished_sessions(self) -> set[int]:
        """Return the sessions that are trained, catalogued and scored."""
        scored = {entry["session"] for entry in self.results()["sessions"] if "classifier" in entry}
        return scored.intersection(self.trained_sessions(), self.catalogued_sessions())

    @on_first_rank
    def results(self) -> Results:
        return self._read(RESULTS, dict) or {"format": RESULTS_FORMAT, "sessions": []}

    @on_first_rank
    def add_result(self, entry: Mapping[str, Any]) -> None:
        results: Results = self.results() | {"format": RESULTS_FORMAT}
        sessions = {old["session"]: old for old in results["sessions"]} | {entry["session"]: entry}
        results["sessions"] = [sessions[number] for number in sorted(sessions)]
        publish(self.path / RESULTS, json.dumps(results, indent=1).encode())

    @on_first_rank
    def delete_used_checkpoints(self) -> None:
        """Delete the checkpoints of trained sessions, whole or half-written."""
        for session in self.trained_sessions():
            checkpoint = self.session_file(session, CHECKPOINT)
            checkpoint.unlink(missing_ok=True)
            unpublished(checkpoint).unlink(missing_ok=True)

    @on_first_rank
    def _has_weights(self) -> bool:
        return any(self.path.glob("sessions/*/*.safetensors"))

    def _read(self, name: str, parse: Callable[[dict[str, Any]], Content]) -> Content | None:
        path = self.file(name)
        if not path.is_file():
            return None
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] not in range(1, FORMAT + 1):
                raise NcenetError(f"{self.path} has run format {fields['format']}, which needs a newer ncenet.")
            return parse(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise NcenetError(f"{path} is damaged: {brief(error)}") from error


@contextmanager
def reading(path: Path, remedy: str = "Restore it from a copy.") -> Iterator[Path]:
    """Turn a failure to read one of a session's files into a message that names it."""
    from safetensors import SafetensorError

    try:
        yield path
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise NcenetError(f"{path} is missing or damaged ({brief(error)}). {remedy}") from error


def _as_recipe(config: Config) -> bytes:
    return yaml.safe_dump(config.model_dump(), sort_keys=False).encode()
