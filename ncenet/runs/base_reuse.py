"""Taking session 0's model from another run that has already trained the same one."""

from contextlib import suppress

from ncenet.config.schema import is_file_method
from ncenet.errors import NcenetError
from ncenet.files import publish
from ncenet.methods.registry import base_kind
from ncenet.outputs import RUN_RECORD, printable
from ncenet.progress import note
from ncenet.runs.metadata import RunMetadata, changes, in_words
from ncenet.runs.store import MODEL, RunStore
from ncenet.runtime.first_rank import on_first_rank

LATER_SECTIONS = ("incremental", "discovery", "evaluation")  # No base session reads these.


@on_first_rank
def reuse_base(run: RunStore, metadata: RunMetadata, named: RunStore | None) -> None:
    """Copy session 0's model from the run `named` by the user, or else from a matching run in the same folder."""
    if 0 not in run.trained_sessions() and (source := named or _find_matching_run(run, metadata)):
        run.save_metadata(metadata.model_copy(update={"base": printable(source.path.resolve())}))
        publish(run.session_file(0, MODEL), _base_model(source))
        run.delete_used_checkpoints()
        note(f"Session 0: reusing the model of {source.path}.")


@on_first_rank
def check_base(run: RunStore, metadata: RunMetadata, named: RunStore) -> None:
    """Check that the run given by `--base` has the same base session. For a method's own file, we trust the user."""
    theirs = named.metadata()
    if theirs is None or 0 not in named.trained_sessions():
        raise NcenetError(f"{named.path} is not a run folder with a finished base session.")
    if is_file_method(metadata.config.method):
        config = theirs.config.model_copy(update=metadata.config.model_dump(include={"method", "options"}))
        theirs = theirs.model_copy(update={"config": config, "method_checksum": metadata.method_checksum})
    if differences := _base_differences(theirs, metadata):
        raise NcenetError(f"{named.path} has another base session: it has {'; '.join(differences)}.")
    if 0 in run.trained_sessions() and _base_model(run) != _base_model(named):
        raise NcenetError(
            f"{run.path} already has a base session, which is not that of {named.path}. "
            "Leave out --base, or choose another --run."
        )


def _find_matching_run(run: RunStore, metadata: RunMetadata) -> RunStore | None:
    """Return one of the user's runs beside `run` whose base model is exactly what `run` would train.

    Other hardware would round differently. A run with the very same settings is left alone, because the user is
    repeating it to check the result.
    """
    for path in sorted(run.path.resolve().parent.glob(f"*/{RUN_RECORD}")):
        other = RunStore(path.parent)
        with suppress(NcenetError, OSError):
            if (
                (theirs := other.metadata())
                and (theirs.hardware, theirs.versions) == (metadata.hardware, metadata.versions)
                and path.stat().st_uid == (run.path / RUN_RECORD).stat().st_uid
                and changes(theirs.config, metadata.config)
                and not _base_differences(theirs, metadata)
                and 0 in other.trained_sessions()
                and not theirs.base
            ):
                return other
    return None


def _base_differences(theirs: RunMetadata, ours: RunMetadata) -> list[str]:
    """Describe each difference that would give another base model. Shipped methods' sections are for later sessions."""
    ignored = (*LATER_SECTIONS, "seed", *(() if is_file_method(ours.config.method) else ours.config.method_sections))
    found = {key: pair for key, pair in changes(theirs.config, ours.config).items() if key.split(".")[0] not in ignored}
    found["base.seed"] = theirs.config.seed_of(0), ours.config.seed_of(0)
    if base_kind(theirs.config.method) == base_kind(ours.config.method):
        found.pop("method", None)
    return in_words(found) + [what for what, checksum in theirs.inputs.items() if checksum != ours.inputs[what]]


def _base_model(run: RunStore) -> bytes:
    return run.session_file(0, MODEL).read_bytes()
