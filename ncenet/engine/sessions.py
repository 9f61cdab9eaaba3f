"""A whole run: each session in turn, trained and then scored."""

from contextlib import ExitStack
from pathlib import Path

from ncenet import distributed
from ncenet.config import Config
from ncenet.data.manifest import Manifest, session_split
from ncenet.data.shards import ImageSet
from ncenet.engine.context import Context, open_context
from ncenet.engine.loop import train_session
from ncenet.engine.run_folder import Record, Results, RunFolder, conflicts, installed_versions
from ncenet.engine.runtime import join, suits
from ncenet.engine.scoring import score_session
from ncenet.errors import NcenetError
from ncenet.files import exclusive
from ncenet.progress import note


def train_sessions(config: Config, run: RunFolder, data: Path, manifest: Manifest, sessions: list[int]) -> None:
    with open_context(config) as context, ExitStack() as held:
        # Every shard is checked before any work. Those of trained sessions are not opened, and may be gone.
        untrained = sorted(set(sessions) - set(distributed.on_first_rank(run.trained)))
        images = {session: ImageSet(data, manifest.splits[session_split(session)]) for session in untrained}
        validation = ImageSet(data, manifest.splits["validation"]) if 0 in untrained else None
        test = ImageSet(data, manifest.splits["test"])
        record = Record(
            config=context.config,
            data=str(data.resolve()),
            data_checksum=manifest.checksum,
            backbone_checksum=context.backbone.weights_checksum,
            hardware=context.runtime.hardware,
            versions=installed_versions(),
        )

        def claim() -> list[int]:
            held.enter_context(exclusive(run.path))
            run.claim(record)
            return run.trained()

        _check_unanimous(context, manifest)
        trained = distributed.on_first_rank(claim)
        note(f"Running in {context.runtime.precision} on {record.hardware}.")
        if not suits(context.runtime.precision, context.runtime.device):
            note("No GPU is in use, and a CPU is very slow in fp16. A new run can use precision=fp32.")
        for session in sessions:
            if session not in trained:
                train_session(context, run, session, images.pop(session), None if session else validation)
            scores = score_session(context, run, manifest, test, session, config.seed, record=True)["kmeans"]
            figures = [
                f"{name.title()} {scores[name]:.2f}" for name in ("all", "old", "new") if scores[name] is not None
            ]
            note(f"Session {session}: {', '.join(figures)}")


def rescore_sessions(config: Config, run: RunFolder, data: Path, manifest: Manifest, seed: int) -> Results:
    test = ImageSet(data, manifest.splits["test"])
    sessions = [session for session in distributed.on_first_rank(run.trained) if session < len(manifest.sessions)]
    if not suits(config.precision, join().device):
        note(f"The run's {config.precision} does not suit this hardware. Scoring in fp32, which may differ a little.")
        config = config.model_copy(update={"precision": "fp32"})
    with open_context(config) as context:
        _check_unanimous(context, manifest)
        distributed.on_first_rank(lambda: run.check_backbone(context.backbone.weights_checksum))
        entries = [score_session(context, run, manifest, test, session, seed, record=False) for session in sessions]
    return distributed.on_first_rank(run.results) | {"sessions": entries}


def _check_unanimous(context: Context, manifest: Manifest) -> None:
    """Each machine has its own command line and its own copies of files."""
    ranks = distributed.everyone((context.config, manifest.checksum, context.backbone.weights_checksum))
    first_config, first_data, first_weights = ranks[0]
    for rank, (config, data, weights) in enumerate(ranks):
        other = conflicts(config, first_config)
        other += ["other data"] * (data != first_data) + ["other pretrained weights"] * (weights != first_weights)
        if other:
            raise NcenetError(f"Rank {rank} differs from rank 0: it has {'; '.join(other)}.")
