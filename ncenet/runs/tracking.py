"""TensorBoard logs: curves, the confusion matrix and the embedding projector."""

import io
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tensorboard.plugins.projector import ProjectorConfig
from torch.utils.tensorboard import SummaryWriter

from ncenet.files import publish, writing
from ncenet.runtime import collectives

THUMBNAIL = 32


class EventLog:
    """One TensorBoard run, which only the first rank writes. It hides what was logged earlier from `purge_from` on."""

    def __init__(self, folder: Path, purge_from: int | None = None) -> None:
        self._folder, self._writer = folder, None
        if collectives.rank() == 0:
            if purge_from is not None and any(folder.glob("events.out.tfevents.*")):
                # TensorBoard reads files in name order, and a name starts with the whole second of its creation.
                time.sleep(1.01 - time.time() % 1)
            with writing(folder):
                self._writer = SummaryWriter(str(folder), purge_step=purge_from)

    def close(self) -> None:
        if self._writer:
            with suppress(OSError):  # Every event was flushed, so this could only repeat an error already raised.
                self._writer.close()

    def scalars(self, steps: Mapping[int, Mapping[str, float | None]]) -> None:
        """Log named values for each of some steps. None is left out."""
        if self._writer:
            with self._flushed(self._writer) as writer:
                for step, values in steps.items():
                    for tag, value in values.items():
                        if value is not None:
                            writer.add_scalar(tag, value, step)

    def confusion(self, step: int, counts: np.ndarray, base_classes: int) -> None:
        from ncenet.evaluation import charts  # Only benchmarks need matplotlib, which is slow to import.

        if self._writer:
            chart = Image.open(io.BytesIO(charts.confusion_chart(step, counts, base_classes, "Matched cluster")))
            with self._flushed(self._writer) as writer:
                writer.add_image("kmeans/confusion", np.asarray(chart), step, dataformats="HWC")

    @contextmanager
    def _flushed(self, writer: SummaryWriter) -> Iterator[SummaryWriter]:
        """The writer has a thread of its own. Flushing raises its errors, such as a full disk, in this one."""
        with writing(self._folder):
            yield writer
            writer.flush()


def write_projector(
    folder: Path, features: np.ndarray, columns: Mapping[str, Sequence[str]], pictures: Sequence[np.ndarray]
) -> None:
    """Write a point, labels and a thumbnail for each image. `add_embedding` would be slower, as it writes text."""
    side = math.ceil(math.sqrt(len(pictures)))
    sheet = Image.new("RGB", (side * THUMBNAIL, side * THUMBNAIL))
    for position, picture in enumerate(pictures):
        row, column = divmod(position, side)
        sheet.paste(
            ImageOps.fit(Image.fromarray(picture), (THUMBNAIL, THUMBNAIL)), (column * THUMBNAIL, row * THUMBNAIL)
        )
    sprites = io.BytesIO()
    sheet.save(sprites, "JPEG", quality=90)
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    table = "".join("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows)

    config = ProjectorConfig()
    config.embeddings.add(
        tensor_name=folder.name,
        tensor_shape=features.shape,
        tensor_path="features.bytes",
        metadata_path="labels.tsv",
        sprite={"image_path": "sprites.jpg", "single_image_dim": (THUMBNAIL, THUMBNAIL)},
    )
    publish(folder / "features.bytes", features.astype("<f4").tobytes())
    publish(folder / "labels.tsv", table.encode())
    publish(folder / "sprites.jpg", sprites.getvalue())
    publish(folder / "projector_config.pbtxt", str(config).encode())
    EventLog(folder).close()  # TensorBoard lists only folders with an event file, and an untrained session has none.
