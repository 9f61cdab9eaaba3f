"""The edit log: a run's sessions, renames and merges in order, and the categories that result from them.

A step counts only once the log is saved. The files of a session that it does not list are ignored.
"""

import unicodedata
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from ncenet.errors import NcenetError, nearest
from ncenet.runs.metadata import FORMAT

MAX_NAME = 200


@dataclass(frozen=True)
class Category:
    id: int
    name: str
    session: int  # The session that added it.
    images: int  # How many images the sessions put in it.
    merged: tuple[int, ...] = ()  # The ids of the categories that were merged into it.


class SessionEntry(BaseModel):
    kind: Literal["session"] = "session"
    source: str
    names: list[str]  # The names of the categories that it added.
    counts: dict[int, int]  # How many images it assigned, by category id.
    outliers: int  # How many images it left out of every category.


class Rename(BaseModel):
    kind: Literal["rename"] = "rename"
    category: int
    name: str


class Merge(BaseModel):
    kind: Literal["merge"] = "merge"
    categories: list[int]  # The others are merged into the first.
    name: str


Entry = SessionEntry | Rename | Merge


class EditLog(BaseModel):
    """The contents of catalogue.json."""

    format: int = FORMAT
    fixed: int  # How many sessions cannot be undone: the labelled one, or all of a benchmark's.
    steps: list[Annotated[Entry, Field(discriminator="kind")]] = []

    @property
    def sessions(self) -> list[SessionEntry]:
        return [step for step in self.steps if isinstance(step, SessionEntry)]

    @property
    def id_count(self) -> int:
        """How many category ids have been given out."""
        return sum(len(session.names) for session in self.sessions)

    def categories(self) -> dict[int, Category]:
        found: dict[int, Category] = {}
        ids = sessions = 0
        for step in self.steps:
            if isinstance(step, SessionEntry):
                found |= {id_: Category(id_, name, sessions, 0) for id_, name in enumerate(step.names, ids)}
                ids, sessions = ids + len(step.names), sessions + 1
            elif isinstance(step, Rename):
                found[step.category] = replace(found[step.category], name=step.name)
            else:
                first, taken = found[step.categories[0]], [found.pop(id_) for id_ in step.categories[1:]]
                merged = (*first.merged, *(id_ for other in taken for id_ in (other.id, *other.merged)))
                found[first.id] = replace(first, name=step.name, merged=merged)
        sizes = [0] * ids
        for session in self.sessions:
            for id_, count in session.counts.items():
                sizes[id_] += count
        return {id_: replace(one, images=sum(sizes[part] for part in (id_, *one.merged))) for id_, one in found.items()}

    def merged_into(self) -> list[int]:
        """Return, for every id given out, the id of the category that it now belongs to."""
        owners = {part: one.id for one in self.categories().values() for part in (one.id, *one.merged)}
        return [owners[id_] for id_ in range(len(owners))]

    def find(self, reference: str | int) -> Category:
        """Return the category with this name, or else with this id."""
        categories = self.categories()
        names = {_composed(one.name): one for one in categories.values()}
        if isinstance(reference, str) and _composed(reference) in names:
            return names[_composed(reference)]
        if str(reference).isdecimal() and int(reference) in categories:
            return categories[int(reference)]
        raise NcenetError(f"There is no category '{reference}'. Did you mean '{nearest(str(reference), names)}'?")

    def fresh_names(self, count: int) -> list[str]:
        taken, names = {one.name.casefold() for one in self.categories().values()}, []
        for id_ in range(self.id_count, self.id_count + count):
            name = f"new-{id_}"
            while name in taken:
                name += "+"
            names.append(name)
        return names

    def then(self, step: Entry) -> Self:
        return self.model_copy(update={"steps": [*self.steps, step]})

    def renamed(self, reference: str | int, name: str) -> Self:
        category, name = self.find(reference), _composed(name.strip())
        if not 0 < len(name) <= MAX_NAME or any(ord(letter) < 32 or 0xD800 <= ord(letter) < 0xE000 for letter in name):
            raise NcenetError(f"A name needs 1 to {MAX_NAME} characters, on one line.")
        for other in self.categories().values():
            if _composed(other.name).casefold() == name.casefold() and other.id != category.id:
                raise NcenetError(f"Another category is called '{other.name}'. If the two are one, use `ncenet merge`.")
        return self.then(Rename(category=category.id, name=name))

    def merged(self, references: list[str | int]) -> Self:
        """Return the log with a merge. The oldest category keeps its id, and takes the oldest name that a user gave."""
        chosen = sorted({self.find(reference) for reference in references}, key=lambda one: one.id)
        if len(chosen) < 2:
            raise NcenetError("Name two or more different categories to merge.")
        if len(chosen) == len(self.categories()):
            raise NcenetError("That would merge all the categories. At least two must remain.")
        automatic = {name for session in self.sessions[1:] for name in session.names}
        name = next((one.name for one in chosen if one.name not in automatic), chosen[0].name)
        return self.then(Merge(categories=[one.id for one in chosen], name=name))

    def undone(self) -> tuple[Self, str]:
        """Return the log without its last step, and a description of that step."""
        last, earlier = self.steps[-1], self.model_copy(update={"steps": self.steps[:-1]})
        before = earlier.categories()
        if isinstance(last, Rename):
            return earlier, f"the renaming of '{before[last.category].name}' to '{last.name}'"
        if isinstance(last, Merge):
            return earlier, "the merging of " + " and ".join(f"'{before[id_].name}'" for id_ in last.categories)
        if len(self.sessions) <= self.fixed:
            raise NcenetError("There is nothing to undo: the sessions of `fit` and `train` stay.")
        return earlier, f"session {len(earlier.sessions)}, of {last.source}"


def _composed(name: str) -> str:
    """Return the composed form of a name, because Unicode has two spellings of an accented letter."""
    return unicodedata.normalize("NFC", name)
