import pytest
import torch

import ncenet
from ncenet.features import memory_budget
from ncenet.features.token_loader import TokenLoader
from ncenet.perf.images import random_images
from ncenet.perf.memory import measure_memory, peak_bytes
from ncenet.perf.plan import Plan
from ncenet.recipes import load_config
from ncenet.training import trainer
from ncenet.workflows.open_run import open_encoders
from tests.support import assert_same_weights, second_session

CPU = torch.device("cpu")


def test_the_meter_sees_the_peak_and_not_the_total():
    def work():
        kept = torch.zeros(1000, dtype=torch.uint8)
        for size in (3000, 5000, 2000):
            torch.zeros(size, dtype=torch.uint8)
        del kept

    assert peak_bytes(work, CPU) == 6000


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_chunked_step_stays_within_its_budget(tiny, monkeypatch, blocks):
    """With chunk_size=0. The head and the loss, which span the batch, are made small beside the tokens."""
    small = {"backbone.image_size": 224, "backbone.trained_blocks": blocks, "head.hidden": 8, "batch_size": 64}

    def peak(budget):
        monkeypatch.setattr(memory_budget, "CPU_CHUNK_BYTES", budget)
        with (
            random_images(64) as images,
            open_encoders(load_config("default", tiny | small), pretrained=False) as opened,
        ):
            opened.extractor.loader.fill(images, "")
            student = trainer.Trainer(opened.extractor, second_session(opened.models), images)
            return peak_bytes(lambda: student.step(0), CPU)

    whole = peak(10**12)
    assert peak(whole // 3) < whole // 3


@pytest.mark.parametrize(("views", "held", "passes"), [(2, 10**9, 1), (0, 10**9, 1), (0, 0, 2)])
def test_chunks_give_the_same_weights(data, tiny, tmp_path, monkeypatch, views, held, passes):
    """The trunk runs a second time only for tokens that neither the cache nor the host holds."""
    settings, compute, counts = tiny | {"cache.views": views}, TokenLoader._compute, []
    monkeypatch.setattr(trainer, "HELD_BYTES", held)

    def counted(feed, images, views, *rest):
        counts[-1] += int((views.numbers >= 0).sum())
        return compute(feed, images, views, *rest)

    monkeypatch.setattr(TokenLoader, "_compute", counted)
    for chunk in (0, 3):
        counts.append(0)
        monkeypatch.setenv("NCENET_CACHE", str(tmp_path / f"cache-{chunk}"))
        ncenet.train(data, tmp_path / f"run-{chunk}", overrides=settings | {"chunk_size": chunk})
    assert_same_weights(tmp_path / "run-3", tmp_path / "run-0", 1e-5)
    assert counts[1] == counts[0] * (1 if passes == 1 else 1 + 6 / 8)  # The last chunk, of 2 images, is not repeated.


@pytest.mark.slow
def test_the_paper_recipe_needs_under_6_gb():
    assert (
        0.5 < measure_memory(Plan("paper", {"precision": "fp32"}, 0, 1, False)).rows["training"]["Peak tensor GB"] < 6
    )
