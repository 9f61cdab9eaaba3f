"""The commands on users' own images, from Python and in a process of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import yaml
from PIL import Image

from ncenet import api
from ncenet.data.images import digest
from ncenet.data.views import CENTRE
from ncenet.errors import NcenetError
from ncenet.models.loading import create_vit
from ncenet.perf.commands import time_command
from ncenet.perf.images import class_folders, empty_cache, scratch
from ncenet.perf.plan import Plan, Table, model_name, with_epochs, with_views
from ncenet.perf.timing import seconds_each, seconds_of
from ncenet.workflows.open_run import Encoders, open_encoders

IMAGES, CATEGORIES = 3500, 100
NEW_SHARE, LABELLED_IMAGES = 0.2, 20
PHOTO_SIZE = 500, 375
APART = 0.6  # The standard deviation of the class centres. It is 1 within a class.


def measure_discover(plan: Plan) -> Table:
    categories = plan.scaled(CATEGORIES, 5)
    known, count = round((1 - NEW_SHARE) * categories), plan.scaled(IMAGES, IMAGES // CATEGORIES * categories)
    with _random_backbone(plan) as (encoders, folder):
        run, rows = folder / "run", {"ncenet.fit": {"Seconds": _fit(encoders, folder, known), "Categories": known}}
        batch = _cached_files(encoders, folder / "batch", np.arange(count) % categories, 1)
        rows["ncenet.discover"] = {"Seconds": seconds_of(lambda: api.discover(run, batch))}
        rows["ncenet.discover"]["Categories"] = len(api.categories(run))
        api.undo(run)
        rows["ncenet discover"] = time_command("discover", run, batch) | {"Categories": len(api.categories(run))}
        rows["ncenet report"] = time_command("report", run)
    about = f"{count:,} files in {categories:,} categories, after {known * LABELLED_IMAGES:,} labelled ones"
    remark = "With made-up tokens in the cache, and no training."
    return Table(f"Discover: {model_name(encoders.models.config)}, {about}", rows, [remark])


def measure_predict(plan: Plan) -> Table:
    count = plan.scaled(IMAGES)
    with _random_backbone(plan) as (encoders, folder):
        _fit(encoders, folder, min(CATEGORIES, plan.scaled(CATEGORIES, 2)))
        run, files, out = folder / "run", class_folders(folder / "files", np.zeros(count, int), 1), folder / "out.csv"
        bare = _bare_rate(plan, encoders, encoders.extractor.loader.pass_size)
        rows = {
            "bare backbone": {"Seconds": count / bare},
            "ncenet.predict": {"Seconds": seconds_of(lambda: api.predict(run, files, out))},
            "ncenet predict": time_command("predict", run, files, "--out", out),
        }
    for row in rows.values():
        row |= {"Images/s": count / row["Seconds"], "Share, %": 100 * count / row["Seconds"] / bare}
    config = encoders.models.config
    title = f"Predict: {model_name(config)}, {count:,} PNG files of 32 px, {config.precision}"
    return Table(title, rows, ["The bare backbone is timm's model at that precision, on tensors that are ready."])


def measure_loaded(plan: Plan) -> Table:
    with _random_backbone(plan) as (encoders, folder):
        _fit(encoders, folder, min(CATEGORIES, plan.scaled(CATEGORIES, 2)))
        model = api.load(folder / "run")
        photo = Image.effect_noise((100, 75), 60).resize(PHOTO_SIZE).convert("RGB")
        model.predict(photo)
        seconds = {
            "bare backbone": 1 / _bare_rate(plan, encoders, 1),
            "model.predict": seconds_each(lambda: model.predict(photo), plan.seconds),
        }
    rows = {
        case: {"Milliseconds": 1000 * one, "x bare": one / seconds["bare backbone"]} for case, one in seconds.items()
    }
    about = f"one PIL image of {PHOTO_SIZE[0]} x {PHOTO_SIZE[1]} px, {encoders.models.config.precision}"
    return Table(f"Loaded: {model_name(encoders.models.config)}, {about}", rows)


def _bare_rate(plan: Plan, encoders: Encoders, batch: int) -> float:
    config, device = encoders.models.config.backbone, encoders.extractor.runtime.device
    vit = create_vit(config, pretrained=False).to(device)
    images = torch.randn(batch, 3, config.image_size, config.image_size, device=device)
    with torch.no_grad(), encoders.extractor.runtime.autocast():
        vit(images)
        return len(images) / seconds_each(lambda: vit(images), plan.seconds, device)


@contextmanager
def _random_backbone(plan: Plan) -> Iterator[tuple[Encoders, Path]]:
    """Give a backbone with random weights and no training, and the temporary folder that holds them."""
    frozen = plan.ncenet_config("small").model_copy(update={"method": "frozen"})
    config = with_views(with_epochs(frozen, 0, 0), 2).resolve_auto("whole", "displayed")
    with scratch() as folder, empty_cache():
        weights = str(folder / "weights.safetensors")
        safetensors.torch.save_file(create_vit(config.backbone, pretrained=False).state_dict(), weights)
        backbone = config.backbone.model_copy(update={"weights": weights})
        with open_encoders(config.model_copy(update={"backbone": backbone})) as encoders:
            yield encoders, folder


def _fit(encoders: Encoders, folder: Path, classes: int) -> float:
    """Make `folder`/run, and return the seconds that it takes."""
    labelled = _cached_files(encoders, folder / "labelled", np.arange(classes).repeat(LABELLED_IMAGES), 0)
    (recipe := folder / "recipe.yaml").write_text(yaml.safe_dump(encoders.models.config.model_dump()))
    return seconds_of(lambda: api.fit(labelled, folder / "run", recipe))


def _cached_files(encoders: Encoders, root: Path, classes: np.ndarray, seed: int) -> Path:
    """Random weights would find nothing in any image. So the tokens are made up: noise around each class's centre."""
    store, (tokens, width) = encoders.extractor.loader.store, encoders.extractor.backbone.token_shape
    assert store is not None
    for folder in class_folders(root, classes, seed).iterdir():
        keys, label = [(digest(path.read_bytes()), CENTRE) for path in sorted(folder.iterdir())], int(folder.name)
        centre = np.random.default_rng(label).standard_normal((2, width))  # Of the class token, and of the patches.
        draws = APART * centre + np.random.default_rng([label, seed, 1]).standard_normal((len(keys), 2, width))
        store.write(keys, draws.astype(np.float16).repeat([1, tokens - 1], axis=1))
    if not store.growing:
        raise NcenetError("The benchmark's cache has no room for these images. TMPDIR moves it.")
    return root
