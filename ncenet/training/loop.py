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
from ncenet.features.extractor import Context
from ncenet.methods import Method
from ncenet.progress import bar, note
from ncenet.runs import checkpoints
from ncenet.runs.checkpoints import Checkpoint
from ncenet.runs.store import RunStore
from ncenet.runs.tracking import EventLog
from ncenet.runtime import collectives, sigterm
from ncenet.training.trainer import Trainer

# Reading losses and asking the other ranks about SIGTERM wait for the device, so both are done after a stride of steps.
STRIDE_STEPS = 10
STRIDE_SECONDS = 1.0


def train_session(
    context: Context, run: RunStore, session: int, images: ImageSet, validation: ImageSet | None, count: int | None
) -> None:
    """Train from the session's checkpoint, or the last session's model, and save the result.

    With `validation` that is the epoch that scores best on it; without, the last. `count` is how many classes the
    session adds, if that is given.
    """
    previous = context.load(run, session - 1) if session else None
    method = context.method([*(previous.classes if previous else []), count or 0], previous)
    if not method.stage.epochs:
        with torch.no_grad():
            method.begin(context.survey(method, images))
        return _keep(context, run, method, images, Checkpoint())
    state = checkpoints.load_checkpoint(run.checkpoint(session))
    with closing(Trainer(context, method, images, state)) as trainer:
        state.tensors = {group: part for group, part in state.tensors.items() if group == "best"}
        if state.step:
            note(f"Resuming session {session} at step {state.step} of {trainer.steps}.")
        if context.config.cache.views <= method.views * trainer.stage.epochs:  # Or most views would never be used.
            context.feed.fill(images, f"Session {session}: caching tokens")

        with sigterm.noted():
            try:
                with context.feed.holding(images, context.resident_bytes()):
                    _train(context, run, session, trainer, state, validation)
                kept = context.method(method.classes, previous)  # A back end may have split the trainer's weights.
                kept.load_state(state.tensors.get("best") or trainer.state())
                _keep(context, run, kept, images, state)
            except sigterm.Terminated:
                _save(run, session, trainer, state)
                note(f"Stopped by SIGTERM, and saved step {state.step} of session {session}. Repeat to resume.")
                raise
            sigterm.check()
    if validation and state.best_accuracy is not None:
        score = f"{state.best_accuracy:.2f}% on {len(validation)} validation images"
        note(f"Session {session}: kept epoch {state.best_epoch}, with {score}.")


def _keep(context: Context, run: RunStore, method: Method, images: ImageSet, state: Checkpoint) -> None:
    with torch.no_grad():
        method.finish(context.survey(method, images))
    about = {"epoch": state.best_epoch or method.stage.epochs, "validation_accuracy": state.best_accuracy}
    checkpoints.save_model(run.model(method.session), method.state(), about | {"classes": method.classes})
    collectives.on_first_rank(run.tidy)


def _train(
    context: Context, run: RunStore, session: int, trainer: Trainer, state: Checkpoint, validation: ImageSet | None
) -> None:
    """Advance `state` to the last step. Wherever SIGTERM interrupts this, it describes the trainer's weights."""
    with (
        closing(EventLog(run.board(session), purge_from=state.step + 1)) as board,
        bar(f"Session {session}: training", "steps", total=trainer.steps, initial=state.step) as progress,
    ):
        saved, stride = time.monotonic(), 1
        while True:
            epoch, into_epoch = divmod(state.step, trainer.steps_per_epoch)
            if validation and not into_epoch and epoch > state.validated_epoch:
                accuracy = _validate(context, trainer, validation)
                board.scalars(state.step, {"validation/accuracy": accuracy})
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
            loss = _report(board, trainer, session, steps, losses, started)
            progress.set_postfix(epoch=f"{epoch + 1}/{trainer.stage.epochs}", loss=f"{loss:.3f}", refresh=False)

            sigterm.check()
            now = time.monotonic()
            due, taken = collectives.largest(now - saved >= context.config.checkpoint_seconds, now - started)
            stride = int(np.clip(STRIDE_SECONDS * len(steps) / max(taken, 1e-6), 1, STRIDE_STEPS))
            if due:
                _save(run, session, trainer, state)
                saved = time.monotonic()


def _save(run: RunStore, session: int, trainer: Trainer, state: Checkpoint) -> None:
    backend = trainer.backend
    tensors = state.tensors | {"weights": trainer.state(), "momentum": backend.momentum()}
    checkpoints.save_checkpoint(run.checkpoint(session), replace(state, tensors=tensors, scaling=backend.scaling()))


def _report(
    board: EventLog, trainer: Trainer, session: int, steps: range, losses: list[dict[str, Tensor]], started: float
) -> float:
    """Log the steps' losses over all ranks, stop at one that is not finite, and return the mean total."""
    names = list(losses[0])
    table = collectives.average(torch.stack([torch.stack(list(row.values())) for row in losses])).cpu().numpy()
    rate = len(steps) * trainer.batch_size / (time.monotonic() - started)
    for step, row in zip(steps, table, strict=True):
        if not np.isfinite(row).all():
            raise NcenetError(
                f"The loss is not finite at step {step + 1} of session {session}. What was saved before it is intact. "
                f"Start a new run with a lower {'incremental' if session else 'base'}.lr, or with precision=fp32."
            )
        scalars = {f"loss/{name}": value for name, value in zip(names, row, strict=True)}
        board.scalars(step + 1, scalars | {"train/learning_rate": trainer.learning_rate(step)})
    board.scalars(steps.stop, {"train/images_per_second": rate})
    return float(table[:, names.index("total")].mean())


def _validate(context: Context, trainer: Trainer, images: ImageSet) -> float:
    labels = images.labels
    assert labels is not None
    with trainer.resting() as method:
        features = context.encode(method, images, "Validating")
        answers = method.classify(features).argmax(-1).cpu().numpy() if method.has_head() else None
    if answers is not None:
        return collectives.on_first_rank(lambda: 100 * float(np.mean(answers == labels)))
    return collectives.on_first_rank(lambda: validation_accuracy(F.normalize(features).cpu().numpy(), labels))
