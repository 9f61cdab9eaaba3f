"""The catalogue's answers for some images, by name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncenet import outputs
from ncenet.runs.edit_log import Category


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
    rows: list[Prediction]  # In the source's order.
    skipped: dict[str, str]  # The reason for each file that has no row.

    def write(self, path: Path) -> None:
        """As JSON or CSV, by the file's extension."""
        rows = [row._replace(path=outputs.path_to_text(row.path)) for row in self.rows]
        if path.suffix.lower() == ".json":
            lines = ",\n ".join(json.dumps(row._asdict(), ensure_ascii=False) for row in rows)
            outputs.write_output(path, f"[\n {lines}\n]\n".encode())
        else:
            # With ./ before it, a path is still a path, and no spreadsheet trims it or takes it for a formula.
            starts = tuple("=+-@' \t\r\n")
            rows = [row._replace(path="./" + row.path) if row.path.startswith(starts) else row for row in rows]
            outputs.write_csv(path, outputs.PREDICTIONS, rows)
        outputs.write_skipped(outputs.skipped_beside(path), self.skipped)


@dataclass(frozen=True)
class Discovery:
    session: int | None  # None if the run had met every image before, and so is unchanged.
    new: list[Category]
    repeats: int  # Images that were named but not learnt from: copies, and those of earlier sessions.
    predictions: Predictions
    assignments: Path | None
