"""Taking session 0 from another run that has trained the same one. Only the first rank comes here."""

from contextlib import suppress

from ncenet.config.effects import OWN_SECTIONS
from ncenet.config.schema import is_file_method
from ncenet.errors import NcenetError
from ncenet.files import publish
from ncenet.methods.registry import BUILT_IN
from ncenet.outputs import RUN_RECORD, printable
from ncenet.progress import note
from ncenet.runs.metadata import RunMetadata, changes, in_words
from ncenet.runs.store import RunStore

LATER = ("incremental.", "discovery.", "evaluation.")  # No base session reads these.
LATER_BUILT_IN = tuple(f"{section}." for section in OWN_SECTIONS)


def borrow_base(run: RunStore, record: RunMetadata, lender: RunStore) -> None:
    run.save_record(record.model_copy(update={"base": printable(lender.path.resolve())}))
    publish(run.model(0), lender.model(0).read_bytes())
    run.tidy()
    note(f"Session 0: reusing the model of {lender.path}.")


def check_lender(run: RunStore, record: RunMetadata, lender: RunStore) -> None:
    """Of one that the user has named. Only they know whether a method of their own trains the same base session."""
    theirs = lender.record()
    if theirs is None or 0 not in lender.trained():
        raise NcenetError(f"{lender.path} is not a run folder with a finished base session.")
    if is_file_method(record.config.method):
        config = theirs.config.model_copy(update=record.config.model_dump(include={"method", "options"}))
        theirs = theirs.model_copy(update={"config": config, "method_checksum": record.method_checksum})
    if obstacles := _obstacles(theirs, record):
        raise NcenetError(f"{lender.path} has another base session: it has {'; '.join(obstacles)}.")
    if 0 in run.trained() and run.model(0).read_bytes() != lender.model(0).read_bytes():
        raise NcenetError(
            f"{run.path} already has a base session, which is not that of {lender.path}. "
            "Leave out --base, or choose another --run."
        )


def find_lender(run: RunStore, record: RunMetadata) -> RunStore | None:
    """One of the user's runs beside `run` whose base model is exactly what `run` would train.

    Other hardware would round differently, and a run with the very same settings is a repeat, made to check them.
    """
    for path in sorted(run.path.resolve().parent.glob(f"*/{RUN_RECORD}")):
        other = RunStore(path.parent)
        with suppress(NcenetError, OSError):
            if (
                (theirs := other.record())
                and (theirs.hardware, theirs.versions) == (record.hardware, record.versions)
                and path.stat().st_uid == (run.path / RUN_RECORD).stat().st_uid
                and changes(theirs.config, record.config)
                and not _obstacles(theirs, record)
                and 0 in other.trained()
                and not theirs.base
            ):
                return other
    return None


def _obstacles(theirs: RunMetadata, ours: RunMetadata) -> list[str]:
    later = LATER if is_file_method(ours.config.method) else LATER + LATER_BUILT_IN
    found = {key: pair for key, pair in changes(theirs.config, ours.config).items() if not key.startswith(later)}
    found.pop("seed", None)
    found["base.seed"] = theirs.config.seed_of(0), ours.config.seed_of(0)
    kinds = [BUILT_IN.get(record.config.method) for record in (theirs, ours)]
    if kinds[0] and kinds[1] and kinds[0].base_kind == kinds[1].base_kind:
        found.pop("method", None)
    return in_words(found) + [what for what, checksum in theirs.inputs.items() if checksum != ours.inputs[what]]
