"""Where a run keeps what, and the checks that stop another run from continuing it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel

from ncenet.config import Config
from ncenet.config.trust import method_checksum
from ncenet.errors import NcenetError, brief
from ncenet.files import occupied, publish, unpublished, writing
from ncenet.outputs import RUN_RECORD
from ncenet.runs.edit_log import EditLog
from ncenet.runs.metadata import FORMAT, RunMetadata, conflicts

HISTORY, MODEL, CHECKPOINT = "catalogue.json", "model.safetensors", "checkpoint.safetensors"
Results = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class RunStore:
    path: Path

    def file(self, name: str) -> Path:
        """A path in the folder. One that came from elsewhere must not lead a command to read or write anywhere else."""
        path = self.path / name
        if Path(os.path.realpath(path)) != Path(os.path.realpath(self.path), name):
            raise NcenetError(
                f"{path} is reached through a symbolic link, which ncenet does not follow inside a run folder. "
                "If you trust where it leads, put a copy in the link's place."
            )
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise NcenetError(f"{path} is not an ordinary file. Restore it from a copy.")
        return path

    def model(self, session: int) -> Path:
        return self.file(f"sessions/{session}/{MODEL}")

    def checkpoint(self, session: int) -> Path:
        return self.file(f"sessions/{session}/{CHECKPOINT}")

    def board(self, session: int | None = None) -> Path:
        return self.file("tensorboard/" + ("results" if session is None else f"session-{session}"))

    def record(self) -> RunMetadata | None:
        return self._load(RUN_RECORD, RunMetadata)

    def save_record(self, record: RunMetadata) -> None:
        publish(self.path / RUN_RECORD, record.model_dump_json(indent=1).encode())

    def history(self) -> EditLog | None:
        history = self._load(HISTORY, EditLog)
        if history and (marks := self._undo_marks()):
            return history.model_copy(update={"steps": history.steps[: min(marks.values())]})
        return history

    def save_history(self, history: EditLog) -> None:
        current = self._undo_marks()
        for stale in set(self.path.glob("undone-*-*.mark")) - current.keys():  # It might fit the new content.
            stale.unlink()
        publish(self.path / HISTORY, history.model_dump_json().encode())
        for mark in current:
            mark.unlink()

    def shorten_history(self, steps: int) -> None:
        """Keep only the first `steps`. An empty file says so, because a full disk has no room for a new history."""
        with writing(self.path):
            (self.path / f"undone-{self._history_checksum()}-{steps}.mark").touch(exist_ok=False)

    def _undo_marks(self) -> dict[Path, int]:
        """Those that apply to the history on disk, with the number of steps that each keeps."""
        marks = {mark: mark.stem.split("-") for mark in self.path.glob("undone-*-*.mark")}
        return {
            mark: int(words[2])
            for mark, words in marks.items()
            if words[1] == self._history_checksum() and words[2].isdecimal()
        }

    def _history_checksum(self) -> str:
        path = self.file(HISTORY)
        return hashlib.sha256(path.read_bytes() if path.exists() else b"").hexdigest()[:16]

    def catalogued(self) -> int:
        """How many sessions have a catalogue."""
        return len(history.sessions) if (history := self.history()) else 0

    def results(self) -> Results:
        return self._read("results.json") or {"format": FORMAT, "sessions": []}

    def continued(self, config: Config, data_checksum: str | None = None) -> Config:
        """`config`, once it is known to fit what is here. A run that has started keeps its own values under `auto`."""
        record = self.record()
        if record is None:
            if occupied(self.path):
                raise NcenetError(f"{self.path} is not empty and is not a run folder. Choose another --run.")
            return config
        config = config.settled_like(record.config)
        if changed := conflicts(record.config, config):
            raise NcenetError(
                f"{self.path} was started with {'; '.join(changed)}. Repeat its settings, or choose another --run."
            )
        if record.method_checksum != method_checksum(config) and any(self.path.glob("sessions/*/*.safetensors")):
            raise NcenetError(
                f"{self.path} was started with other code than {config.method} has. "
                f"Delete that run, or use another folder. `train --base` can keep its base session."
            )
        if data_checksum not in (None, record.data_checksum):
            raise NcenetError(f"{self.path} was started on other data, then in {record.data}. Choose another --run.")
        return config

    def check_backbone(self, checksum: str) -> None:
        if (record := self.record()) and record.backbone_checksum != checksum:
            source = record.config.backbone.weights or record.config.backbone.name
            raise NcenetError(f"{self.path} was started on other pretrained weights, then in {source}.")

    def claim(self, new: RunMetadata) -> None:
        """Start the run, or confirm that it is the one here. The caller holds the folder's lock."""
        self.continued(new.config, new.data_checksum)
        self.check_backbone(new.backbone_checksum)
        old = self.record()
        record = new.model_copy(update=old.model_dump(include={"hardware", "versions", "base"})) if old else new
        self.save_record(record)
        recipe = self.file("config.yaml")
        if not (old and recipe.exists()) or recipe.read_bytes() == _as_recipe(old.config):  # Or it may be edited.
            publish(recipe, _as_recipe(record.config))
        self.tidy()

    def tidy(self) -> None:
        """Delete the checkpoints of trained sessions, whole or half-written. The caller holds the folder's lock."""
        for checkpoint in map(self.checkpoint, self.trained()):
            checkpoint.unlink(missing_ok=True)
            unpublished(checkpoint).unlink(missing_ok=True)

    def trained(self) -> list[int]:
        """The sessions that have a model."""
        names = (model.parent.name for model in self.path.glob("sessions/*/model.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def add_result(self, entry: dict[str, Any]) -> None:
        results: Results = self.results() | {"format": FORMAT}
        sessions = {old["session"]: old for old in results["sessions"]} | {entry["session"]: entry}
        results["sessions"] = [sessions[number] for number in sorted(sessions)]
        publish(self.path / "results.json", json.dumps(results, indent=1).encode())

    def done(self) -> set[int]:
        """The sessions that are trained, catalogued and scored."""
        scored = {entry["session"] for entry in self.results()["sessions"] if "classifier" in entry}
        return scored.intersection(self.trained(), range(self.catalogued()))

    def _load(self, name: str, model: type[Model]) -> Model | None:
        fields = self._read(name)
        try:
            return None if fields is None else model.model_validate(fields)
        except ValueError as error:
            raise NcenetError(f"{self.path / name} is damaged: {brief(error)}") from error

    def _read(self, name: str) -> dict[str, Any] | None:
        path = self.file(name)
        if not path.is_file():
            return None
        try:
            fields = json.loads(path.read_bytes())
            version = fields["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise NcenetError(f"{path} is damaged: {brief(error)}") from error
        if version not in (1, FORMAT):
            raise NcenetError(f"{self.path} has run format {version}, which needs a newer ncenet.")
        return fields


def _as_recipe(config: Config) -> bytes:
    return yaml.safe_dump(config.model_dump(), sort_keys=False).encode()
