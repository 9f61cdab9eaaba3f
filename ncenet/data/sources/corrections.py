"""Telling a user's corrections from the model's own guesses, in a table that `predict` wrote."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# Spreadsheets write FALSE in their own language, so any word that starts with f also counts as false.
FALSE_WORDS = ("", "0", "n", "no", "onwaar")


class Answer(NamedTuple):
    """The cells of one row. A cell is empty if the user deleted its column."""

    category: str
    unknown: str
    category_id: str
    runner_up: str

    @property
    def flagged(self) -> bool:
        """Return whether the row is marked unknown."""
        return self.unknown.lower() not in FALSE_WORDS and not self.unknown.lower().startswith("f")


def unconfirmed(rows: Sequence[Answer]) -> list[bool]:
    """Return, for each row, whether it is marked unknown and may still hold the category that the model guessed.

    The user may have overwritten the guess, so the name that belongs to each `category_id` is inferred from all rows.
    """
    unflagged = Counter((row.category_id, row.category) for row in rows if not row.flagged)
    established, runners_up = {name for _, name in unflagged}, {row.runner_up for row in rows}
    by_id = defaultdict(list)
    for row in rows:
        by_id[row.category_id].append(row)
    guesses = set()
    for id_, id_rows in by_id.items():
        # No category is its own runner-up, and none has two ids.
        own_runners_up = {row.runner_up for row in id_rows}
        names = {row.category for row in id_rows} - own_runners_up
        names = {name for name in names if unflagged[id_, name] or name not in established}
        # The model's own name for this id appears as a runner-up in other rows, and fills most of its unflagged rows.
        counts = {name: unflagged[id_, name] for name in names if unflagged[id_, name]}
        if counts.keys() & runners_up:
            counts = {name: count for name, count in counts.items() if count == max(counts.values())}
        guesses |= {(id_, name) for name in (counts.keys() | (names & runners_up)) or names}
    return [row.flagged and (not row.category_id or (row.category_id, row.category) in guesses) for row in rows]
