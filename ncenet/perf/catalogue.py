"""The commands on users' own images, from Python and in a process of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import yaml

from ncenet import api
from ncenet.data.images import digest
from ncenet.data.views import CENTRE
from ncenet.errors import NcenetError
from ncenet.features.extractor import Context, open_context
from ncenet.models.backbone import create_vit
from ncenet.perf.commands import time_command
from ncenet.perf.images import class_folders, empty_cache, scratch
from ncenet.perf.plan import Plan, Table, model_name, with_epochs, with_views
from ncenet.perf.timing import seconds_each, seconds_of

IMAGES, CATEGORIES = 3500, 100
NEW_SHARE, LABELLED_IMAGES = 0.2, 20
APART = 0.6  # The spread of the classes' tokens, against 1 within a class.


def measure_discover(plan: Plan) -> Table:
    categories = plan.scaled(CATEGORIES, 5)
    known, count = round((1 - NEW_SHARE) * categories), plan.scaled(IMAGES, IMAGES // CATEGORIES * categories)
    with _workshop(plan) as (context, folder):
        run, rows = folder / "run", {"ncenet.fit": {"Seconds": _fit(context, folder, known), "Categories": known}}
        batch = _cached_files(context, folder / "batch", np.arange(count) % categories, 1)
        rows["ncenet.discover"] = {"Seconds": seconds_of(lambda: api.discover(run, batch))}
        rows["ncenet.discover"]["Categories"] = len(api.categories(run))
        api.undo(run)
        rows["ncenet discover"] = time_command("discover", run, batch) | {"Categories": len(api.categories(run))}
        rows["ncenet report"] = time_command("report", run)
    about = f"{count:,} files in {categories:,} categories, after {known * LABELLED_IMAGES:,} labelled ones"
    remark = "With made-up tokens in the cache, and no training."
    return Table(f"Discover: {model_name(context.config)}, {about}", rows, [remark])


def measure_predict(plan: Plan) -> Table:
    count = plan.scaled(IMAGES)
    with _workshop(plan) as (context, folder):
        _fit(context, folder, min(CATEGORIES, plan.scaled(CATEGORIES, 2)))
        run, files, out = folder / "run", class_folders(folder / "files", np.zeros(count, int), 1), folder / "out.csv"
        bare = _bare_rate(plan, context)
        rows = {
            "bare backbone": {"Seconds": count / bare},
            "ncenet.predict": {"Seconds": seconds_of(lambda: api.predict(run, files, out))},
            "ncenet predict": time_command("predict", run, files, "--out", out),
        }
    for row in rows.values():
        row |= {"Images/s": count / row["Seconds"], "Share, %": 100 * count / row["Seconds"] / bare}
    title = f"Predict: {model_name(context.config)}, {count:,} PNG files of 32 px, {context.runtime.precision}"
    return Table(title, rows, ["The bare backbone is timm's model at that precision, on tensors that are ready."])


def _bare_rate(plan: Plan, context: Context) -> float:
    config, device = context.config.backbone, context.runtime.device
    vit = create_vit(config, pretrained=False).to(device)
    images = torch.randn(context.feed.pass_size, 3, config.image_size, config.image_size, device=device)
    with torch.no_grad(), context.runtime.autocast():
        vit(images)
        return len(images) / seconds_each(lambda: vit(images), plan.seconds, device)


@contextmanager
def _workshop(plan: Plan) -> Iterator[tuple[Context, Path]]:
    """A folder with random weights, and a context on those that trains nothing."""
    config = with_views(with_epochs(plan.ncenet_config("small"), 0, 0), 2).settled("whole", "displayed")
    with scratch() as folder, empty_cache():
        weights = str(folder / "weights.safetensors")
        safetensors.torch.save_file(create_vit(config.backbone, pretrained=False).state_dict(), weights)
        backbone = config.backbone.model_copy(update={"weights": weights})
        with open_context(config.model_copy(update={"backbone": backbone})) as context:
            yield context, folder


def _fit(context: Context, folder: Path, classes: int) -> float:
    """Make `folder`/run, and return the seconds that it takes."""
    labelled = _cached_files(context, folder / "labelled", np.arange(classes).repeat(LABELLED_IMAGES), 0)
    (recipe := folder / "recipe.yaml").write_text(yaml.safe_dump(context.config.model_dump()))
    return seconds_of(lambda: api.fit(labelled, folder / "run", recipe))


def _cached_files(context: Context, root: Path, classes: np.ndarray, seed: int) -> Path:
    """Random weights would find nothing in any image. So the tokens are made up: noise around each class's centre."""
    store, (tokens, width) = context.feed.store, context.backbone.token_shape
    assert store is not None
    for folder in class_folders(root, classes, seed).iterdir():
        keys, label = [(digest(path.read_bytes()), CENTRE) for path in sorted(folder.iterdir())], int(folder.name)
        centre = np.random.default_rng(label).standard_normal((2, width))  # Of the class token, and of the patches.
        draws = APART * centre + np.random.default_rng([label, seed, 1]).standard_normal((len(keys), 2, width))
        store.write(keys, draws.astype(np.float16).repeat([1, tokens - 1], axis=1))
    if not store.growing:
        raise NcenetError("The benchmark's cache has no room for these images. TMPDIR moves it.")
    return root
