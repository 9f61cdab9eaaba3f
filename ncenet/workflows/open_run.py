"""Opening a run for work: its backbone, its lock, and the checks that all ranks and the folder agree."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ncenet.config import Config
from ncenet.config.trust import method_checksum
from ncenet.errors import NcenetError
from ncenet.features.extractor import Context, open_context
from ncenet.files import exclusive
from ncenet.outputs import printable
from ncenet.progress import note
from ncenet.runs.base_reuse import borrow_base, check_lender, find_lender
from ncenet.runs.metadata import RunMetadata, conflicts, inputs, installed_versions
from ncenet.runs.store import RunStore
from ncenet.runtime import collectives
from ncenet.runtime.accelerator import join, suits


@contextmanager
def lock(run: RunStore) -> Iterator[None]:
    with ExitStack() as held:
        collectives.on_first_rank(lambda: held.enter_context(exclusive(run.path)))
        yield


@contextmanager
def start_run(
    config: Config, run: RunStore, data: str, data_checksum: str, benchmark: str = "", lender: RunStore | None = None
) -> Iterator[Context]:
    """Start the run or go on with it, as its only writer. Its base session comes from `lender`, if there is one."""
    with open_context(config, started_on=_started_on(run)) as context:
        record = RunMetadata(
            config=context.config,
            data=printable(data),
            data_checksum=data_checksum,
            backbone_checksum=context.backbone.weights_checksum,
            hardware=context.runtime.hardware,
            versions=installed_versions(),
            method_checksum=method_checksum(config),
            benchmark=benchmark,
        )
        _check_unanimous(context, data_checksum)
        if lender:
            collectives.on_first_rank(lambda: check_lender(run, record, lender))
            context.load(lender, 0)  # Its weights must be whole, and fit the method.
        with lock(run):
            collectives.on_first_rank(lambda: run.claim(record))
            note(f"Running in {context.runtime.precision} on {record.hardware}.")
            if not suits(context.runtime.precision, context.runtime.device):
                note("No GPU is in use, and a CPU is very slow in fp16. A new run can use precision=fp32.")
            if 0 not in collectives.on_first_rank(run.trained):
                found = lender or collectives.on_first_rank(lambda: find_lender(run, record))
                if found:
                    collectives.on_first_rank(lambda: borrow_base(run, record, found))
            yield context


@contextmanager
def reopen_run(config: Config, run: RunStore, data_checksum: str) -> Iterator[Context]:
    """For a run that exists, perhaps from other hardware."""
    if not suits(config.precision, join().device):
        note(f"The run's {config.precision} does not suit this hardware. Using fp32, which may differ a little.")
        config = config.model_copy(update={"precision": "fp32"})
    with open_context(config, started_on=_started_on(run)) as context:
        _check_unanimous(context, data_checksum)
        collectives.on_first_rank(lambda: run.check_backbone(context.backbone.weights_checksum))
        yield context


def _started_on(run: RunStore) -> str:
    record = collectives.on_first_rank(run.record)
    return record.backbone_checksum if record else ""


def _check_unanimous(context: Context, data_checksum: str) -> None:
    """Each machine has its own command line and its own copies of files."""
    own = inputs(data_checksum, context.backbone.weights_checksum, method_checksum(context.config))
    ranks = collectives.everyone((context.config, own))
    first_config, first_inputs = ranks[0]
    for rank, (config, theirs) in enumerate(ranks):
        other = conflicts(config, first_config) + [what for what in own if theirs[what] != first_inputs[what]]
        if other:
            raise NcenetError(f"Rank {rank} differs from rank 0: it has {'; '.join(other)}.")
