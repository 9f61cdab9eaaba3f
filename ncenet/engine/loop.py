"""The training loop, for every session of every method."""

import time
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from ncenet import distributed
from ncenet.data.shards import ImageSet
from ncenet.engine import checkpoints
from ncenet.engine.checkpoints import Checkpoint
from ncenet.engine.context import Context
from ncenet.engine.learner import Learner
from ncenet.engine.run_folder import RunFolder
from ncenet.engine.tracking import Board
from ncenet.errors import NcenetError
from ncenet.evaluation.clustering import validation_accuracy
from ncenet.progress import bar, note

REPORT_STEPS = 10  # Reading a loss waits for the device, so it is done for this many steps at once.


def train_session(
    context: Context, run: RunFolder, session: int, images: ImageSet, validation: ImageSet | None
) -> None:
    """Train from the session's checkpoint, or the last session's model, and save the result.

    With `validation` that is the epoch that scores best on it; without, the last.
    """
    method = context.method(checkpoints.load_model(run.model(session - 1)) if session else None)
    learner = Learner(context, method, images, session)
    state = Checkpoint()
    if run.checkpoint(session).exists():
        state = checkpoints.load_checkpoint(run.checkpoint(session))
        learner.restore(state.tensors, state.scaling)
        note(f"Resuming session {session} at step {state.step} of {learner.steps}.")
    if context.config.cache.views <= 2 * learner.stage.epochs:  # Otherwise most views would never be used.
        context.feed.fill(images, f"Session {session}: caching tokens")
        context.runtime.accelerator.wait_for_everyone()

    with (
        closing(Board(run.board(session), purge_from=state.step + 1)) as board,
        bar(f"Session {session}: training", "steps", total=learner.steps, initial=state.step) as progress,
    ):
        saved = time.monotonic()
        while state.step < learner.steps:
            epoch = state.step // learner.steps_per_epoch + 1
            steps = range(state.step, min(state.step + REPORT_STEPS, epoch * learner.steps_per_epoch))
            started, losses = time.monotonic(), []
            for step in steps:
                losses.append(learner.step(step))
                progress.update()
            loss = _report(board, learner, session, steps, losses, started)
            progress.set_postfix(epoch=f"{epoch}/{learner.stage.epochs}", loss=f"{loss:.3f}", refresh=False)
            state.step = steps.stop

            if validation and state.step % learner.steps_per_epoch == 0:
                accuracy = _validate(context, learner, validation)
                board.scalars(state.step, {"validation/accuracy": accuracy})
                if state.best_accuracy is None or accuracy >= state.best_accuracy:
                    state.best_accuracy, state.best_epoch = accuracy, epoch
                    state.tensors["best"] = {
                        name: w.detach().to("cpu", copy=True) for name, w in method.weights().items()
                    }
            if distributed.rank() == 0 and time.monotonic() - saved >= context.config.checkpoint_seconds:
                groups, state.scaling = learner.state()
                state.tensors |= groups
                checkpoints.save_checkpoint(run.checkpoint(session), state)
                saved = time.monotonic()

    def finish() -> None:
        about = {"epoch": state.best_epoch or learner.stage.epochs, "validation_accuracy": state.best_accuracy}
        checkpoints.save_model(run.model(session), state.tensors.get("best", method.weights()), about)
        run.checkpoint(session).unlink(missing_ok=True)

    distributed.on_first_rank(finish)
    if state.best_accuracy is not None:
        note(f"Session {session}: kept epoch {state.best_epoch}, with {state.best_accuracy:.2f}% on validation.")


def _report(
    board: Board, learner: Learner, session: int, steps: range, losses: list[dict[str, Tensor]], started: float
) -> float:
    """Log the steps' losses over all ranks, stop at one that is not finite, and return the mean total."""
    names = list(losses[0])
    table = distributed.average(torch.stack([torch.stack(list(row.values())) for row in losses])).cpu().numpy()
    rate = len(steps) * learner.rows.total / (time.monotonic() - started)
    for step, row in zip(steps, table, strict=True):
        if not np.isfinite(row).all():
            raise NcenetError(
                f"The loss is not finite at step {step + 1} of session {session}. What was saved before it is intact. "
                f"Start a new run with a lower {'incremental' if session else 'base'}.lr, or with precision=fp32."
            )
        scalars = {f"loss/{name}": value for name, value in zip(names, row, strict=True)}
        board.scalars(step + 1, scalars | {"train/learning_rate": learner.learning_rate(step)})
    board.scalars(steps.stop, {"train/images_per_second": rate})
    return float(table[:, names.index("total")].mean())


def _validate(context: Context, learner: Learner, images: ImageSet) -> float:
    labels = images.labels
    assert labels is not None
    features = context.encode(learner.method, images, np.arange(len(images)), "Validating")
    return distributed.on_first_rank(lambda: validation_accuracy(features, labels))
