"""Opening a run for a command: loading its backbone, and checking that the folder and all ranks agree."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import torch

from ncenet.config import Config
from ncenet.config.schema import RESNET
from ncenet.config.trust import method_checksum
from ncenet.errors import NcenetError, brief
from ncenet.features.extractor import Extractor
from ncenet.methods.registry import find_method
from ncenet.models.loading import load_backbone
from ncenet.outputs import printable
from ncenet.progress import note
from ncenet.runs.base_reuse import check_base, reuse_base
from ncenet.runs.metadata import RunMetadata, conflicts, inputs, installed_versions
from ncenet.runs.session_models import SessionModels, seeded
from ncenet.runs.store import RunStore
from ncenet.runtime import collectives
from ncenet.runtime.allocator import reuse_freed_memory
from ncenet.runtime.devices import pick_device, without_tf32
from ncenet.runtime.precision import Runtime, choose_precision, suits
from ncenet.runtime.torch_internals import is_compile_error


class Encoders(NamedTuple):
    """The two objects that share a loaded backbone."""

    models: SessionModels
    extractor: Extractor


def load_encoders(
    config: Config, device: torch.device, run: RunStore | None = None, pretrained: bool = True, use_cache: bool = True
) -> Encoders:
    """Load the backbone, and check it against the one that `run` was started with. This changes no global setting."""
    method_class, started = find_method(config), run.metadata() if run else None
    method_class.check_config(config)
    runtime = Runtime(device, choose_precision(config.precision, device))
    config = config.model_copy(update={"precision": runtime.precision})
    with seeded(config, 0):
        backbone = load_backbone(config.backbone, pretrained, bool(started and started.class_token_only))
    if run:
        run.check_backbone(backbone.weights_checksum)
    models = SessionModels(config, method_class, backbone, device)
    return Encoders(models, Extractor(config, backbone, runtime, use_cache))


@contextmanager
def open_encoders(config: Config, run: RunStore | None = None, pretrained: bool = True) -> Iterator[Encoders]:
    """Load the backbone for the length of a command, with TF32 off."""
    with explained_failures(config), without_tf32():
        encoders = load_encoders(config, pick_device(), run, pretrained)
        with closing(encoders.extractor):
            yield encoders


@contextmanager
def start_run(
    config: Config, run: RunStore, data: str, data_checksum: str, benchmark: str = "", base: RunStore | None = None
) -> Iterator[Encoders]:
    """Start or resume a run as its only writer. `base` is a run to take session 0's model from."""
    from ncenet.runtime.accelerator import describe_hardware, join

    reuse_freed_memory()
    hardware, started = describe_hardware(join()), run.metadata()
    with open_encoders(config, run) as encoders:
        models, extractor = encoders
        metadata = RunMetadata(
            config=models.config,
            data=printable(data),
            data_checksum=data_checksum,
            backbone_checksum=extractor.backbone.weights_checksum,
            hardware=hardware,
            versions=installed_versions(),
            method_checksum=method_checksum(config),
            benchmark=benchmark,
            class_token_only=bool(started and started.class_token_only),
        )
        _check_ranks_agree(encoders, data_checksum)
        if base:
            check_base(run, metadata, base)
            models.load(base, 0)  # Loading checks that its weights are whole and fit the method.
        with run.lock():
            run.start(metadata)
            note(f"Running in {extractor.runtime.precision} on {hardware}.")
            if not suits(extractor.runtime.precision, extractor.runtime.device):
                note("No GPU is in use, and a CPU is very slow in fp16. A new run can use precision=fp32.")
            reuse_base(run, metadata, base)
            yield encoders


@contextmanager
def reopen_run(config: Config, run: RunStore, data_checksum: str) -> Iterator[Encoders]:
    """Open an existing run, which may come from other hardware."""
    with open_encoders(adapted_to(config, pick_device()), run) as encoders:
        _check_ranks_agree(encoders, data_checksum)
        yield encoders


def adapted_to(config: Config, device: torch.device) -> Config:
    """Return a run's config, in float32 if `device` lacks the run's own precision."""
    if suits(config.precision, device):
        return config
    note(f"The run's {config.precision} does not suit this hardware. Using fp32, which may differ a little.")
    return config.model_copy(update={"precision": "fp32"})


@contextmanager
def explained_failures(config: Config) -> Iterator[None]:
    """Turn running out of memory, and a failure to compile, into messages that say what to do."""
    try:
        yield
    except RuntimeError as error:
        if config.compile and is_compile_error(error):
            raise NcenetError(f"The backbone does not compile here: {brief(error)} Use compile=false.") from error
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            chunks = "Repeat the command with a lower chunk_size, such as chunk_size=16: the result is the same. "
            raise NcenetError(
                f"Out of memory. {'' if config.backbone.name == RESNET else chunks}"
                "More GPUs or a lower cache.resident_gb help too, as does a new run with a smaller batch or model."
            ) from error
        raise


def _check_ranks_agree(encoders: Encoders, data_checksum: str) -> None:
    """Refuse ranks whose settings or files differ. Each machine has its own command line and its own copies."""
    config = encoders.models.config
    own = inputs(data_checksum, encoders.extractor.backbone.weights_checksum, method_checksum(config))
    ranks = collectives.all_gather((config, own))
    first_config, first_inputs = ranks[0]
    for rank, (their_config, theirs) in enumerate(ranks):
        other = conflicts(their_config, first_config) + [what for what in own if theirs[what] != first_inputs[what]]
        if other:
            raise NcenetError(f"Rank {rank} differs from rank 0: it has {'; '.join(other)}.")
