"""`discover` and `predict`, from Python and as commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

import ncenet
from ncenet.benchmark.commands import time_command
from ncenet.benchmark.images import class_folders, empty_cache, scratch
from ncenet.benchmark.plan import Plan, Section, model_name, with_epochs, with_views
from ncenet.benchmark.timing import seconds_each, seconds_of
from ncenet.config import Config
from ncenet.data.cache import TokenStore
from ncenet.data.images import digest
from ncenet.data.views import CENTRE
from ncenet.engine.context import Context, open_context
from ncenet.errors import NcenetError
from ncenet.models.backbone import create_vit

IMAGES, CATEGORIES = 3500, 100
NEW_SHARE, LABELLED_IMAGES = 0.2, 20
APART = 0.6  # The spread of the classes' tokens, against 1 within a class.


def measure_discover(plan: Plan) -> Section:
    categories = plan.scaled(CATEGORIES, 5)
    known, count = round((1 - NEW_SHARE) * categories), plan.scaled(IMAGES, IMAGES // CATEGORIES * categories)
    with _fitted(plan, known) as (context, run, cached):
        batch = cached(run.with_name("batch"), np.arange(count) % categories)
        rows = {}
        for case, work in {
            "ncenet.discover": lambda: {"Seconds": seconds_of(lambda: ncenet.discover(run, batch))},
            "ncenet discover": lambda: time_command("discover", run, batch),
        }.items():
            rows[case] = work() | {"Categories": len(ncenet.categories(run))}
            ncenet.undo(run)
    about = f"{count:,} files in {categories:,} categories, {known:,} of them known, with their tokens cached"
    return Section(f"Discover: {model_name(context.config)}, {about}", rows)


def measure_predict(plan: Plan) -> Section:
    count = plan.scaled(IMAGES)
    with _fitted(plan, max(2, min(CATEGORIES, plan.scaled(CATEGORIES)))) as (context, run, _):
        files, out = class_folders(run.with_name("files"), np.zeros(count, int), 2), run.with_name("out.csv")
        bare = _bare_rate(plan, context)
        rows = {
            "bare backbone": {"Seconds": count / bare},
            "ncenet.predict": {"Seconds": seconds_of(lambda: ncenet.predict(run, files, out))},
            "ncenet predict": time_command("predict", run, files, "--out", out),
        }
    for row in rows.values():
        row |= {"Images/s": count / row["Seconds"], "Share, %": 100 * count / row["Seconds"] / bare}
    title = f"Predict: {model_name(context.config)}, {count:,} PNG files of 32 px, {context.runtime.precision}"
    return Section(title, rows, ["The bare backbone is timm's model at that precision, on tensors that are ready."])


def _bare_rate(plan: Plan, context: Context) -> float:
    config, device = context.config.backbone, context.runtime.device
    vit = create_vit(config, pretrained=False).to(device)
    images = torch.randn(context.feed.pass_size, 3, config.image_size, config.image_size, device=device)
    with torch.no_grad(), context.runtime.autocast():
        vit(images)
        return len(images) / seconds_each(lambda: vit(images), plan.seconds, device)


@contextmanager
def _fitted(plan: Plan, known: int) -> Iterator[tuple[Context, Path, Callable[[Path, np.ndarray], Path]]]:
    """An untrained run, and a maker of class folders whose tokens are in the cache.

    Random weights would find nothing in any image. So the tokens are made up: noise around a centre for each class.
    """
    config = with_views(with_epochs(plan.ncenet_config("small"), 0, 0), 2)
    with scratch() as folder, empty_cache():
        config = _with_random_weights(config, folder / "weights.safetensors")
        (recipe := folder / "recipe.yaml").write_text(config.model_dump_json())
        with open_context(config) as context:

            def cached(root: Path, classes: np.ndarray, seed: int = 1) -> Path:
                assert context.feed.store is not None
                _cache_tokens(
                    context.feed.store, class_folders(root, classes, seed), context.backbone.token_shape, seed
                )
                return root

            ncenet.fit(cached(folder / "labelled", np.arange(known).repeat(LABELLED_IMAGES), 0), folder / "run", recipe)
            yield context, folder / "run", cached


def _with_random_weights(config: Config, path: Path) -> Config:
    vit: Any = create_vit(config.backbone, pretrained=False)
    safetensors.torch.save_file(vit.state_dict(), path)
    return config.model_copy(update={"backbone": config.backbone.model_copy(update={"weights": str(path)})})


def _cache_tokens(store: TokenStore, root: Path, shape: tuple[int, ...], seed: int) -> None:
    for folder in sorted(root.iterdir()):
        keys = [(digest(path.read_bytes()), CENTRE) for path in sorted(folder.iterdir())]
        centre = np.random.default_rng(int(folder.name)).standard_normal((2, shape[1]))
        draws = APART * centre + np.random.default_rng([int(folder.name), seed, 1]).standard_normal(
            (len(keys), *centre.shape)
        )
        store.write(keys, draws.astype(np.float16).repeat([1, shape[0] - 1], axis=1))  # The class token, and patches.
    if not store.growing:
        raise NcenetError("The benchmark's cache has no room for these images. TMPDIR moves it.")
