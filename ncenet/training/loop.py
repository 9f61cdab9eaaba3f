"""The training loop, for every session of every method."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet.data.shards import ImageSet
from ncenet.errors import NcenetError
from ncenet.evaluation.clustering import validation_accuracy
from ncenet.features.extractor import Extractor
from ncenet.methods import Method
from ncenet.progress import bar, note
from ncenet.runs import checkpoints
from ncenet.runs.checkpoints import Checkpoint
from ncenet.runs.session_models import SessionModels
from ncenet.runs.store import RunStore
from ncenet.runs.tracking import EventLog
from ncenet.runtime import collectives, sigterm
from ncenet.runtime.first_rank import on_first_rank
from ncenet.training.trainer import Trainer, survey

# Reading losses and asking the other ranks about SIGTERM wait for the device, so both are done after a stride of steps.
STRIDE_STEPS = 10
STRIDE_SECONDS = 1.0


def train_session(
    models: SessionModels,
    extractor: Extractor,
    run: RunStore,
    session: int,
    images: ImageSet,
    validation: ImageSet | None,
    count: int | None,
) -> None:
    """Train a session from its checkpoint, or from the last session's model, and save the result.

    With `validation`, the epoch that scores best on it is kept, and otherwise the last. `count` is how many classes
    the session adds, if that is given.
    """
    if session and models.is_frozen:
        classes = [*checkpoints.model_info(run, session - 1)["classes"], count or 0]
        return checkpoints.save_model(run, session, None, {"epoch": 0, "validation_accuracy": None, "classes": classes})
    previous = models.load(run, session - 1) if session else None
    method = models.build([*(previous.classes if previous else []), count or 0], previous)

    def finish(kept: Method, state: Checkpoint) -> None:
        with torch.no_grad():
            kept.finish(survey(extractor, kept, images))
        models.save(
            run, kept, {"epoch": state.best_epoch or kept.stage.epochs, "validation_accuracy": state.best_accuracy}
        )

    if not method.stage.epochs:
        with torch.no_grad():
            method.begin(survey(extractor, method, images))
        return finish(method, Checkpoint())
    state = checkpoints.load_checkpoint(run, session)
    with closing(Trainer(extractor, method, images, state)) as trainer:
        state.tensors = {group: part for group, part in state.tensors.items() if group == "best"}
        if state.step:
            note(f"Resuming session {session} at step {state.step} of {trainer.steps}.")
        if models.config.cache.views <= method.views * method.stage.epochs:  # Otherwise most views are never used.
            extractor.loader.fill(images, f"Session {session}: caching tokens")

        with sigterm.noted():
            try:
                with extractor.loader.keeping_in_memory(images, extractor.budget.resident_bytes()):
                    _train(run, session, trainer, state, validation)
                kept = models.build(method.classes, previous)  # ZeRO may have sharded the trainer's own weights.
                kept.load_state(state.tensors.get("best") or trainer.state())
                finish(kept, state)
            except sigterm.Terminated:
                _save(run, session, trainer, state)
                note(f"Stopped by SIGTERM, and saved step {state.step} of session {session}. Repeat to resume.")
                raise
            sigterm.check()
    if validation and state.best_accuracy is not None:
        score = f"{state.best_accuracy:.2f}% on {len(validation)} validation images"
        note(f"Session {session}: kept epoch {state.best_epoch}, with {score}.")


def _train(run: RunStore, session: int, trainer: Trainer, state: Checkpoint, validation: ImageSet | None) -> None:
    """Advance `state` to the last step. Wherever SIGTERM interrupts this, `state` matches the trainer's weights."""
    with (
        closing(EventLog(run.tensorboard(session), purge_from=state.step + 1)) as events,
        bar(f"Session {session}: training", "steps", total=trainer.steps, initial=state.step) as progress,
    ):
        saved, stride = time.monotonic(), 1
        while True:
            epoch, into_epoch = divmod(state.step, trainer.steps_per_epoch)
            if validation and not into_epoch and epoch > state.validated_epoch:
                accuracy = _validate(trainer, validation)
                events.scalars({state.step: {"validation/accuracy": accuracy}})
                state.validated_epoch = epoch
                if state.best_accuracy is None or accuracy >= state.best_accuracy:
                    state.best_accuracy, state.best_epoch = accuracy, epoch
                    state.tensors["best"] = trainer.state()
            if state.step == trainer.steps:
                return
            if not into_epoch and epoch >= state.begun_epochs:
                trainer.begin_epoch()
                state.begun_epochs = epoch + 1

            steps = range(state.step, state.step + min(stride, trainer.steps_per_epoch - into_epoch))
            started, losses = time.monotonic(), []
            for step in steps:
                losses.append(trainer.step(step))
                state.step += 1
                progress.update()
            loss = _report(events, trainer, session, steps, losses, started)
            progress.set_postfix(epoch=f"{epoch + 1}/{trainer.stage.epochs}", loss=f"{loss:.3f}", refresh=False)

            sigterm.check()
            now = time.monotonic()
            due, taken = collectives.maximum(now - saved >= trainer.method.config.checkpoint_seconds, now - started)
            stride = int(np.clip(STRIDE_SECONDS * len(steps) / max(taken, 1e-6), 1, STRIDE_STEPS))
            if due:
                _save(run, session, trainer, state)
                saved = time.monotonic()


def _save(run: RunStore, session: int, trainer: Trainer, state: Checkpoint) -> None:
    backend = trainer.backend
    tensors = state.tensors | {"weights": trainer.state(), "momentum": backend.momentum()}
    checkpoints.save_checkpoint(run, session, replace(state, tensors=tensors, scaling=backend.scaling()))


def _report(
    events: EventLog, trainer: Trainer, session: int, steps: range, losses: list[dict[str, Tensor]], started: float
) -> float:
    """Log the steps' losses over all ranks, stop at one that is not finite, and return the mean total."""
    names, scalars = list(losses[0]), {}
    table = collectives.average(torch.stack([torch.stack(list(row.values())) for row in losses])).cpu().numpy()
    rate = len(steps) * trainer.batch_size / (time.monotonic() - started)
    for step, row in zip(steps, table, strict=True):
        if not np.isfinite(row).all():
            raise NcenetError(
                f"The loss is not finite at step {step + 1} of session {session}. What was saved before it is intact. "
                f"Start a new run with a lower {'incremental' if session else 'base'}.lr, or with precision=fp32."
            )
        scalars[step + 1] = {f"loss/{name}": value for name, value in zip(names, row, strict=True)}
        scalars[step + 1]["train/learning_rate"] = trainer.learning_rate(step)
    scalars[steps.stop]["train/images_per_second"] = rate
    events.scalars(scalars)
    return float(table[:, names.index("total")].mean())


def _validate(trainer: Trainer, images: ImageSet) -> float:
    """Return the accuracy of the method's head, or of k-means if it has none."""
    assert images.labels is not None
    with trainer.evaluating() as method:
        features = trainer.extractor.encode(method.tail, images, "Validating")
        if not method.has_head():
            return on_first_rank(validation_accuracy)(F.normalize(features).cpu().numpy(), images.labels)
        hits = method.classify(features).argmax(-1).cpu().numpy() == images.labels
    return 100 * on_first_rank(float)(hits.mean())  # Every rank must choose the same epoch.
