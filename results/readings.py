"""Score a run's last session under other readings of the paper's metric, and keep the scores in a JSON file."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from sklearn.preprocessing import normalize

import ncenet
from ncenet.data.manifest import Manifest
from ncenet.data.shards import ImageSet
from ncenet.evaluation.clustering import Scores, informed_clusters, mean_scores, score
from ncenet.evaluation.kmeans import kmeans
from ncenet.methods import GCD
from ncenet.runs.store import RunStore
from ncenet.workflows.open_run import reopen_run
from ncenet.workflows.settings import data_folder, reopened_config


class Encoded(NamedTuple):
    features: np.ndarray
    projected: np.ndarray  # As far apart as the head's outputs.
    labels: np.ndarray
    base_classes: int
    restarts: int


def encode(path: Path) -> Encoded:
    run = RunStore(path)
    if (record := run.metadata()) is None or not record.benchmark or not run.trained_sessions():
        raise ncenet.NcenetError(f"{path} is not a run of `ncenet train` with a finished session.")
    data, config = data_folder(record), reopened_config(record.config, {})
    manifest, session = Manifest.load(data), max(run.trained_sessions())
    test = ImageSet(data, manifest.splits["test"])
    assert test.labels is not None
    seen = np.flatnonzero(test.labels < manifest.protocol.classes_seen(session))
    with reopen_run(config, run, manifest.checksum) as (models, extractor), torch.no_grad():
        if not isinstance(method := models.load(run, session), GCD):
            raise ncenet.NcenetError(f"{path} is not a run of ncenet, frozen or gcd.")
        features = extractor.encode(method.tail, test[seen], "Encoding")
        projected = method.head(features).isometric()
    base_classes, restarts = manifest.protocol.base_classes, record.config.evaluation.restarts
    return Encoded(features.cpu().numpy(), projected.cpu().numpy(), test.labels[seen], base_classes, restarts)


def read(encoded: Encoded, seeds: int) -> dict[str, Scores]:
    features, projected, labels, base_classes, restarts = encoded
    classes, units = int(labels.max()) + 1, normalize(features)

    def draws(points: np.ndarray, count: int, starts: int = restarts) -> list[Scores]:
        return [score(kmeans(points, classes, seed, starts), labels, classes, base_classes) for seed in range(count)]

    usual, informed = draws(units, 2 * seeds), informed_clusters(units, labels)
    return {
        "As scored": mean_scores(usual[:seeds]),
        f"One start instead of {restarts}": mean_scores(draws(units, seeds, 1)),
        "Features without L2 normalisation": mean_scores(draws(features, seeds)),
        "The head's output": mean_scores(draws(projected, seeds)),
        f"The best of {len(usual)} seeds, by test labels": max(usual, key=lambda scores: scores["all"] or 0),
        "Started at the class means, by test labels": score(informed, labels, classes, base_classes),
    }


def readings(run: Path, out: Path, seeds: int = typer.Option(10, min=1)) -> None:
    """The last two readings use the test labels. They explain a figure, and are no result."""
    rows = read(encode(run), seeds)
    for name, scores in rows.items():
        print(f"{name}: {scores}")
    out.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    try:
        typer.run(readings)
    except ncenet.NcenetError as error:
        raise SystemExit(f"Error: {error}") from None
