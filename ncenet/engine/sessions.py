"""A whole run: each session in turn, trained and then scored."""

from contextlib import ExitStack
from pathlib import Path

from ncenet import distributed
from ncenet.config import Config
from ncenet.data.manifest import Manifest, session_split
from ncenet.data.shards import ImageSet
from ncenet.engine.context import open_context
from ncenet.engine.loop import train_session
from ncenet.engine.run_folder import Record, Results, RunFolder, installed_versions
from ncenet.engine.runtime import runs_on, start_runtime
from ncenet.engine.scoring import score_session
from ncenet.files import exclusive
from ncenet.progress import note


def train_sessions(config: Config, run: RunFolder, data: Path, manifest: Manifest, sessions: list[int]) -> None:
    with open_context(config) as context, ExitStack() as held:
        # Every shard is checked before any work. Those of trained sessions are not opened, and may be gone.
        untrained = [session for session in sessions if not run.model(session).exists()]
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

        def claim() -> None:
            held.enter_context(exclusive(run.path))
            run.claim(record)

        distributed.on_first_rank(claim)
        note(f"Running in {context.runtime.precision} on {record.hardware}.")
        for session in sessions:
            if not run.model(session).exists():
                train_session(context, run, session, images.pop(session), None if session else validation)
            scores = score_session(context, run, manifest, test, session, config.seed, record=True)["kmeans"]
            figures = [
                f"{name.title()} {scores[name]:.2f}" for name in ("all", "old", "new") if scores[name] is not None
            ]
            note(f"Session {session}: {', '.join(figures)}")


def rescore_sessions(config: Config, run: RunFolder, data: Path, manifest: Manifest, seed: int) -> Results:
    test = ImageSet(data, manifest.splits["test"])
    sessions = [session for session in range(len(manifest.sessions)) if run.model(session).exists()]
    if not runs_on(config.precision, start_runtime("fp32").device):
        note(f"The run's {config.precision} does not run here. Scoring in fp32, which may differ a little.")
        config = config.model_copy(update={"precision": "fp32"})
    with open_context(config) as context:
        run.check_backbone(context.backbone.weights_checksum)
        entries = [score_session(context, run, manifest, test, session, seed, record=False) for session in sessions]
    return run.results() | {"sessions": entries}
