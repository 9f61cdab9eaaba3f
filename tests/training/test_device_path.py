"""What a GPU depends on, checked on a CPU, which runs the same code."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import ncenet
from ncenet.data.views import centre_views
from ncenet.features import token_loader
from ncenet.features.memory_cache import DeviceTokenCache
from ncenet.features.token_cache import TokenStore
from ncenet.features.token_loader import TokenLoader
from ncenet.methods.registry import SHIPPED
from ncenet.perf.images import random_images
from ncenet.recipes import load_config
from ncenet.training.trainer import Trainer, survey
from ncenet.workflows.open_run import open_encoders
from tests.support import assert_same_weights, command, words

READS = {"item", "tolist", "cpu", "nonzero", "unique", "bincount", "masked_select", "__bool__", "__int__", "__float__"}


class Waits(TorchFunctionMode):
    """Lists the calls that would make a host wait for a GPU: reading a tensor, and copying to it synchronously."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        from_numpy = name == "to" and not args[0].untyped_storage().resizable()
        moves = from_numpy and any(isinstance(to, torch.device | torch.Tensor | str) for to in args[1:])
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        on_host = any(
            isinstance(part, list | np.ndarray) or getattr(part, "dtype", None) == torch.bool
            for part in (index if isinstance(index, tuple) else [index])
        )
        if name in READS or name == "tensor" or on_host or (moves and not kwargs.get("non_blocking")):
            self.found.append(name)
        return function(*args, **kwargs)


def test_the_listener_hears_each_kind_of_wait():
    values = torch.from_numpy(np.ones(3))
    with Waits() as waits:
        values.sum().item(), values.to(values.device), values[[0]], values[values > 0], values.to(torch.half)
    assert waits.found == ["item", "to", "__getitem__", "__getitem__"]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {}) for method in SHIPPED),
        ("ncenet", {"cache.views": 0}),
        ("ncenet", {"cache.budget_gb": 0}),
        ("ncenet", {"cache.views": 0, "backbone.augmentation": "zoom", "precision": "fp16"}),
    ],
)
def test_no_step_waits_for_the_device(tiny, method, settings):
    config = load_config("default", tiny | {"method": method, "head.hidden": 8} | settings)
    with (
        open_encoders(config) as (models, extractor),
        random_images(8, True) as labelled,
        random_images(8) as unlabelled,
    ):
        previous = None
        for classes, images in (([2], labelled), ([2, 2], unlabelled)):
            extractor.loader.fill(images, "")
            previous = models.build(classes, previous)
            with (
                closing(Trainer(extractor, previous, images)) as trainer,
                extractor.loader.keeping_in_memory(images, 10**6),
            ):
                trainer.steps = 2
                with Waits() as waits:
                    trainer.step(0), trainer.step(1)
            assert waits.found == []
            with torch.no_grad():
                previous.finish(survey(extractor, previous, images))


@pytest.mark.parametrize("capacity", [1, 7, 40])
def test_resident_tokens_are_those_that_were_loaded(capacity):
    random, truth, loads = np.random.default_rng(capacity), torch.randn(20, 3, 2).half(), []
    resident = DeviceTokenCache(capacity, (3, 2), torch.device("cpu"))
    for _ in range(30):
        wanted = random.integers(20, size=random.integers(1, 6))

        def load(absent, wanted=wanted):
            loads.extend(set(wanted[absent]))
            return truth[wanted[absent]]

        tokens = resident.fetch([(b"", int(view)) for view in wanted], load)
        assert tokens.equal(truth[wanted])
        tokens.zero_()
    assert (len(loads) == len(set(loads))) == (capacity == 40)


def test_a_resident_session_reads_each_view_once(reference, data, tiny, tmp_path, monkeypatch):
    read, counts = TokenStore.read, []

    def counted(store, keys, out):
        counts.append(sum(view >= 0 for _, view in keys))
        return read(store, keys, out)

    monkeypatch.setattr(TokenStore, "read", counted)
    ncenet.train(data, tmp_path / "run", overrides=tiny | {"cache.resident_gb": 1})
    assert_same_weights(tmp_path / "run", reference)
    assert sum(counts) == 2 * (42 + 16 + 16)


def test_fresh_views_decode_each_image_once_while_there_is_room(data, tiny, tmp_path, monkeypatch):
    decode, counts = TokenLoader._decode, {}

    def counted(self, images, indices):
        counts[room] += len(indices)
        return decode(self, images, indices)

    monkeypatch.setattr(TokenLoader, "_decode", counted)
    image = 20 * 20 * 3
    for room in (0, 10 * image, 1000 * image):
        counts[room] = 0
        monkeypatch.setattr(token_loader, "PIXEL_BYTES", room)
        ncenet.train(data, tmp_path / f"{room}/run", overrides=tiny | {"cache.views": 0}, last_session=0)
        assert_same_weights(tmp_path / f"{room}/run", tmp_path / "0/run")
    none, some, enough = counts.values()
    assert none - enough == 3 * (40 + 15) - (42 + 15)  # Each epoch has 5 batches of 8, and 15 validation images.
    assert none > some > enough


def test_the_trunk_starts_on_a_batch_before_the_last_one_is_written(tiny, monkeypatch):
    events = []
    for owner, name in ((TokenLoader, "_compute"), (TokenStore, "write")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, call=original: (events.append(call.__name__), call(*args))[1])
    with open_encoders(load_config("default", tiny)) as (_, extractor), random_images(4) as images:
        views = centre_views(np.arange(4))
        parts = [extractor.loader.request(images, part) for part in (views[:2], views[2:])]
        extractor.loader.flush()
        assert extractor.loader.tokens(images, views).equal(torch.cat(parts))
    assert events == ["_compute", "_compute", "write", "write"]


@pytest.mark.slow
def test_a_compiled_trunk_gives_the_same_weights(data, tiny, tmp_path):
    for name, compiled in (("eager", False), ("compiled", True)):
        torch._dynamo.utils.counters.clear()
        ncenet.train(data, tmp_path / name / "run", overrides=tiny | {"cache.views": 0, "compile": compiled})
        assert bool(torch._dynamo.utils.counters["stats"]["unique_graphs"]) == compiled
    assert_same_weights(tmp_path / "compiled/run", tmp_path / "eager/run", 1e-5)


@pytest.mark.slow
def test_compiling_without_a_compiler(data, tiny, tmp_path):
    arguments = "--data", data, "--run", tmp_path / "run", *words(tiny | {"compile": True})
    failed = command("ncenet", "train", *arguments, env={"CXX": "none", "TORCHINDUCTOR_CACHE_DIR": tmp_path})
    assert failed.stderr.endswith("Use compile=false.\n")
    assert "Traceback" not in failed.stderr
