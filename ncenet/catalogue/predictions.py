"""What `predict` and `discover` return, and writing it as a table."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncenet import outputs
from ncenet.runs.edit_log import Category
from ncenet.runtime.first_rank import on_first_rank


class Prediction(NamedTuple):
    path: str
    category: str
    confidence: float
    runner_up: str
    runner_up_confidence: float
    unknown: bool
    category_id: int


@dataclass(frozen=True)
class Predictions:
    rows: list[Prediction]  # They are in the order of the source.
    skipped: dict[str, str]  # The reason for each file that has no row.

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Prediction:
        return self.rows[index]

    @on_first_rank
    def write(self, path: str | Path) -> None:
        """Write the table as JSON or CSV, by the file's extension."""
        path = Path(path)
        rows = [row._replace(path=outputs.path_to_text(row.path)) for row in self.rows]
        if path.suffix.lower() == ".json":
            lines = ",\n ".join(json.dumps(row._asdict(), ensure_ascii=False) for row in rows)
            outputs.write_output(path, f"[\n {lines}\n]\n".encode())
        else:
            # A leading ./ keeps the path valid, and stops a spreadsheet from trimming it or running it.
            starts = tuple("=+-@' \t\r\n")
            rows = [row._replace(path="./" + row.path) if row.path.startswith(starts) else row for row in rows]
            outputs.write_csv(path, outputs.PREDICTIONS, rows)
        outputs.write_skipped(outputs.skipped_beside(path), self.skipped)


@dataclass(frozen=True)
class Discovery:
    session: int | None  # None if the run had met every image before, and so is unchanged.
    new: list[Category]
    repeats: int  # How many images were classified but not learnt from: copies, and those of earlier sessions.
    predictions: Predictions
    assignments: Path | None
