"""TensorBoard logs.

Events are written in the caller's thread. SummaryWriter has a thread of its own, where a full disk would surface as a
traceback some time later.
"""

import io
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from tensorboard.summary.writer.record_writer import RecordWriter

from ncenet.files import publish, writing
from ncenet.runtime import collectives

THUMBNAIL = 32


class EventLog:
    """One TensorBoard run, written by the first rank. What an earlier attempt logged from `purge_from` on is hidden."""

    def __init__(self, folder: Path, purge_from: int | None = None) -> None:
        self._folder, self._writer = folder, None
        if collectives.rank() == 0:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("xb"))
        self._write(file_version="brain.Event:2")
        if purge_from is not None:
            self._write(step=purge_from, session_log=SessionLog(status=SessionLog.START))

    def close(self) -> None:
        if self._writer:
            with suppress(OSError):  # Every event was flushed, so this only repeats an error already raised.
                self._writer.close()

    def scalars(self, step: int, values: Mapping[str, float | None]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if value is not None]
        self._write(step=step, summary=Summary(value=entries))

    def confusion(self, step: int, counts: np.ndarray, base_classes: int) -> None:
        from ncenet.evaluation import charts  # Only benchmarks need matplotlib, which is slow to import.

        png = charts.confusion_chart(step, counts, base_classes, "Matched cluster")
        width, height = (side * charts.DPI for side in charts.SIZE)
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag="kmeans/confusion", image=image)]))

    def _write(self, **fields: Any) -> None:
        if self._writer:
            with writing(self._folder):
                self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
                self._writer.flush()


def write_projector(
    folder: Path, features: np.ndarray, columns: Mapping[str, Sequence[str]], pictures: Sequence[np.ndarray]
) -> None:
    """The embedding projector's files: a point, a row of labels and a thumbnail for each image."""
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
