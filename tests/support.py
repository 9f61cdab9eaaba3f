"""Small real inputs, and ways to run the product, for all tests."""

import csv
import io
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ncenet.runs.checkpoints import load_weights
from ncenet.runs.store import RunStore

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PROTOCOL = {"base_classes": 3, "sessions": 2, "new_classes": 1, "new_images": 10, "seen_images": 6, "labelled": 0.6}


def picture(label, index, size=(20, 20)):
    """A pattern for each class, under noise for each image."""
    pattern = np.random.default_rng(label).uniform(0, 255, (2, 2, 3)).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(pattern).resize(size, Image.Resampling.BILINEAR))
    noise = np.random.default_rng([label, index]).normal(0, 40, smooth.shape)
    return Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8))


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def class_folders(root, classes=5, count=40, start=0):
    for label in range(classes):
        (root / f"class {label}").mkdir(parents=True)
        for index in range(start, start + count):
            picture(label, index).save(root / f"class {label}" / f"{index}.png")
    return root


def loose_images(root, counts, start):
    root.mkdir(parents=True, exist_ok=True)
    for label, count in counts.items():
        for index in range(start, start + count):
            picture(label, index).save(root / f"{label}-{index}.png")
    return root


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def protocol_file(folder, **changes):
    path = folder / "protocol.yaml"
    path.write_text("".join(f"{key}: {value}\n" for key, value in (PROTOCOL | changes).items()))
    return path


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def environment(changes):
    """This process's environment with `changes`. None removes a variable."""
    return {key: str(value) for key, value in (os.environ | (changes or {})).items() if value is not None}


def command(program, *arguments, env=None, file_limit=None, cwd=ROOT):
    """Run an installed program. `file_limit` makes the kernel refuse to grow any file past that size."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(env),
        preexec_fn=limit if file_limit else None,
        timeout=300,
        check=False,
    )


def saved_weights(run):
    store = RunStore(Path(run))
    return {
        f"{session}/{name}": tensor
        for session in store.trained_sessions()
        for name, tensor in load_weights(store, session).items()
    }


def assert_same_weights(run, other, tolerance=0.0):
    weights = saved_weights(run)
    assert weights
    torch.testing.assert_close(weights, saved_weights(other), rtol=0, atol=tolerance)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def spy(monkeypatch, owner, name):
    """Return a list that gets the positional arguments of every later call. The function still runs."""
    original, calls = getattr(owner, name), []

    def recorded(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, recorded)
    return calls


def randomise(model, seed=0):
    """Move every parameter off its start: zero biases and unit scales would hide a missing term."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator, dtype=parameter.dtype)
    return model


def second_session(models):
    return models.build([0, 0], models.build([0]))
