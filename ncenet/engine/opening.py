"""Opening a run for work: its backbone, its lock, and the checks that all ranks and the folder agree."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ncenet import distributed
from ncenet.config import Config
from ncenet.engine.context import Context, open_context
from ncenet.engine.run_folder import Record, RunFolder, conflicts, installed_versions
from ncenet.engine.runtime import join, suits
from ncenet.errors import NcenetError
from ncenet.files import exclusive
from ncenet.outputs import printable
from ncenet.progress import note


@contextmanager
def lock(run: RunFolder) -> Iterator[None]:
    with ExitStack() as held:
        distributed.on_first_rank(lambda: held.enter_context(exclusive(run.path)))
        yield


@contextmanager
def start_run(config: Config, run: RunFolder, data: str, data_checksum: str) -> Iterator[Context]:
    """Start the run or go on with it, as its only writer."""
    with open_context(config) as context:
        record = Record(
            config=context.config,
            data=printable(data),
            data_checksum=data_checksum,
            backbone_checksum=context.backbone.weights_checksum,
            hardware=context.runtime.hardware,
            versions=installed_versions(),
        )
        _check_unanimous(context, data_checksum)
        with lock(run):
            distributed.on_first_rank(lambda: run.claim(record))
            note(f"Running in {context.runtime.precision} on {record.hardware}.")
            if not suits(context.runtime.precision, context.runtime.device):
                note("No GPU is in use, and a CPU is very slow in fp16. A new run can use precision=fp32.")
            yield context


@contextmanager
def reopen_run(config: Config, run: RunFolder, data_checksum: str) -> Iterator[Context]:
    """For a run that exists, perhaps from other hardware."""
    if not suits(config.precision, join().device):
        note(f"The run's {config.precision} does not suit this hardware. Using fp32, which may differ a little.")
        config = config.model_copy(update={"precision": "fp32"})
    with open_context(config) as context:
        _check_unanimous(context, data_checksum)
        distributed.on_first_rank(lambda: run.check_backbone(context.backbone.weights_checksum))
        yield context


def _check_unanimous(context: Context, data_checksum: str) -> None:
    """Each machine has its own command line and its own copies of files."""
    ranks = distributed.everyone((context.config, data_checksum, context.backbone.weights_checksum))
    first_config, first_data, first_weights = ranks[0]
    for rank, (config, data, weights) in enumerate(ranks):
        other = conflicts(config, first_config)
        other += ["other data"] * (data != first_data) + ["other pretrained weights"] * (weights != first_weights)
        if other:
            raise NcenetError(f"Rank {rank} differs from rank 0: it has {'; '.join(other)}.")
