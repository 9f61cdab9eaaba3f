import json
import math
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ncenet
from ncenet.data.manifest import Manifest
from ncenet.data.shards import ImageSet
from ncenet.data.views import epoch_order, training_views
from ncenet.features.token_cache import list_stores
from ncenet.methods import Step
from ncenet.recipes import load_config
from ncenet.runtime.collectives import Rows
from ncenet.training import loop
from ncenet.training.trainer import Trainer
from ncenet.workflows.open_run import open_encoders
from tests.support import assert_same_weights, protocol_file, saved_weights, second_session, snapshot


def test_what_a_run_folder_holds(reference, data, tiny):
    sessions = json.loads((reference / "results.json").read_text())["sessions"]
    assert [(entry["session"], entry["classes"], entry["test_images"]) for entry in sessions] == [
        (0, 3, 24),
        (1, 4, 32),
        (2, 5, 40),
    ]
    assert list(sessions[2]["kmeans"]) == ["all", "old", "new", "old_separate", "new_separate"]
    assert sessions[2]["kmeans"]["all"] > 60
    record = json.loads((reference / "run.json").read_text())
    assert (record["format"], record["data_checksum"]) == (3, Manifest.load(data).checksum)
    assert record["versions"]["torch"] in torch.__version__
    assert load_config(reference / "config.yaml") == load_config("default", tiny).resolve_auto("centre", "stored")
    names = "catalogue.safetensors", "confusion.json", "gallery.json", "images.safetensors", "model.safetensors"
    assert sorted(snapshot(reference / "sessions")) == [f"{session}/{name}" for session in range(3) for name in names]
    assert list(sessions[2]["classifier"]) == ["all", "old", "new", "categories"]
    assert sessions[2]["classifier"]["all"] > 80
    weights = saved_weights(reference)
    for name in (name[2:] for name in weights if name.startswith("0/")):
        assert name.startswith(("tail.blocks.5.", "head."))
        assert not torch.equal(weights[f"0/{name}"], weights[f"1/{name}"])
    # Other tests compare runs to 1e-5, which means something only if training moves the weights much further.
    assert (weights["1/tail.blocks.5.mlp.fc2.weight"] - weights["2/tail.blocks.5.mlp.fc2.weight"]).abs().max() > 2e-4


def test_steps_are_sgd_with_momentum_and_a_cosine(data, tiny):
    images = ImageSet(data, Manifest.load(data).splits["session-1"])
    with open_encoders(load_config("default", tiny | {"optimizer.weight_decay": 0.1})) as (models, extractor):
        trainer, plain = Trainer(extractor, second_session(models), images), second_session(models)
        velocity = dict.fromkeys(plain.weights(), 0)
        assert trainer.steps == 6
        for step in range(6):
            trainer.step(step)
            batch = epoch_order(16, 0, 1, step // 2).reshape(2, 8)[step % 2]
            tokens = extractor.loader.tokens(images, training_views(images.digests, batch, 2, 0, 1, step // 2))
            features = [part.unflatten(0, (2, 8)) for part in plain.encode(tokens)]
            loss = plain.session_losses(features, Step(None, Rows.even(8)))["total"]
            gradients = torch.autograd.grad(loss, list(plain.weights().values()))
            for (name, weight), gradient in zip(plain.weights().items(), gradients, strict=True):
                velocity[name] = 0.9 * velocity[name] + gradient + 0.1 * weight.data
                weight.data -= 0.005 * math.cos(math.pi * step / 12) ** 2 * velocity[name]
    torch.testing.assert_close(trainer.method.weights(), plain.weights(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("every", "rates"), [(1, [1, 1, 0.1, 0.1, 0.01, 0.01]), (2, [1] * 4 + [0.1] * 2), (0, [1] * 6)]
)
def test_the_stepped_schedule(data, tiny, every, rates):
    settings = {"incremental.schedule": "steps", "incremental.step_epochs": every, "incremental.lr": 1}
    with open_encoders(load_config("default", tiny | settings)) as (models, extractor):
        trainer = Trainer(extractor, second_session(models), ImageSet(data, Manifest.load(data).splits["session-1"]))
        assert [trainer.learning_rate(step) for step in range(6)] == pytest.approx(rates)


def test_the_best_validation_epoch_is_kept(data, tiny, tmp_path, monkeypatch):
    seen = []

    def scripted(trainer, images):
        seen.append({f"0/{name}": weight.detach().clone() for name, weight in trainer.method.weights().items()})
        return [50.0, 70.0, 60.0][len(seen) - 1]

    monkeypatch.setattr(loop, "_validate", scripted)
    ncenet.train(data, tmp_path / "run", overrides=tiny, last_session=0)
    torch.testing.assert_close(saved_weights(tmp_path / "run"), seen[1], rtol=0, atol=0)
    with safe_open(tmp_path / "run/sessions/0/model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["ncenet"]) == {"epoch": 2, "validation_accuracy": 70, "classes": [3]}


def test_hidden_labels_and_test_labels_do_not_steer_training(reference, data, tiny, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("answers"))
    manifest = Manifest.load(copy)
    np.random.default_rng(0).shuffle(manifest.splits["test"].labels)
    (copy / "manifest.json").write_text(manifest.sealed().model_dump_json())
    results = ncenet.train(copy, tmp_path / "run", overrides=tiny)
    assert results["sessions"][2]["kmeans"]["all"] < 60
    assert_same_weights(tmp_path / "run", reference)


def test_later_sessions_need_no_earlier_image(reference, data, tiny, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    ncenet.train(copy, tmp_path / "run", overrides=tiny, last_session=1)
    for name in ("session-0", "session-1", "validation"):
        shutil.rmtree(copy / name)
    ncenet.train(copy, tmp_path / "run", overrides=tiny)
    assert_same_weights(tmp_path / "run", reference)


@pytest.mark.parametrize("precision", ["fp32", pytest.param("bf16", marks=pytest.mark.slow)])
def test_any_state_of_the_cache_gives_one_result(data, tiny, tmp_path, cache_folder, precision):
    views, results = [], []
    for name, budget in (("none", 0), ("part", 5e-5), ("rest", 1), ("warm", 1)):
        settings = tiny | {"cache.budget_gb": budget, "precision": precision}
        results.append(ncenet.train(data, tmp_path / name, overrides=settings))
        views.append(list_stores(cache_folder)[0].views)
        assert_same_weights(tmp_path / name, tmp_path / "none")
        assert results[-1] == results[0]
    assert 0 == views[0] < views[1] < views[2] == views[3] == 3 * (42 + 16 + 16) + 15 + 40


def test_what_shares_a_store(source, data, tiny, tmp_path, cache_folder):
    def stores(name, data=data, **changes):
        ncenet.train(data, tmp_path / name, overrides=tiny | changes, last_session=0)
        return [store.views for store in list_stores(cache_folder)]

    assert stores("off", **{"cache.views": 0}) == []
    first = stores("first")
    ncenet.prepare(source, tmp_path / "fewer", protocol_file(tmp_path, max_labelled=8))
    assert stores("second", tmp_path / "fewer", seed=1, **{"head.width": 0}) == first
    assert len(stores("cut", **{"backbone.trained_blocks": 2})) == 2
    assert len(stores("crop", **{"backbone.crop": 1})) == 3
    assert len(stores("half", precision="bf16")) == 4


def test_sessions_smaller_than_a_batch_or_a_neighbourhood(source, tiny, tmp_path):
    ncenet.prepare(source, tmp_path / "data", protocol_file(tmp_path, new_images=2, seen_images=1, validation=0))
    results = ncenet.train(tmp_path / "data", tmp_path / "run", overrides=tiny | {"batch_size": 128, "cache.views": 0})
    weights = saved_weights(tmp_path / "run")
    assert len(results["sessions"]) == 3
    assert (weights["1/head.mlp.0.weight"] - weights["2/head.mlp.0.weight"]).abs().max() > 1e-5


def test_evaluate_repeats_the_results_and_changes_nothing(reference, data, tmp_path):
    before = snapshot(reference)
    assert ncenet.evaluate(reference) == json.loads(before["results.json"])
    assert ncenet.evaluate(reference, data=shutil.copytree(data, tmp_path / "moved")) == ncenet.evaluate(reference)
    assert snapshot(reference) == before


def test_kmeans_scores_are_means_over_seeds(data, tiny, tmp_path):
    settings = tiny | {"base.epochs": 0, "incremental.epochs": 0, "evaluation.restarts": 1, "seed": 1}
    ncenet.train(data, tmp_path / "one", overrides=settings)
    singles = [ncenet.evaluate(tmp_path / "one", seed=seed)["sessions"] for seed in range(4, 8)]
    sessions = ncenet.train(data, tmp_path / "four", overrides=settings | {"evaluation.seeds": 4})["sessions"]
    assert any(single != singles[0] for single in singles)
    for number, session in enumerate(sessions):
        for name, mean in session["kmeans"].items():
            values = [single[number]["kmeans"][name] for single in singles]
            assert mean == (None if None in values else pytest.approx(np.mean(values), abs=1e-4))


def test_tensorboard_logs(reference):
    def events(name):
        return EventAccumulator(str(reference / "tensorboard" / name)).Reload()

    shared = {"loss/total", "train/learning_rate", "train/images_per_second"}
    assert set(events("session-0").Tags()["scalars"]) == shared | {
        "loss/supervised",
        "loss/info_nce",
        "validation/accuracy",
    }
    assert set(events("session-2").Tags()["scalars"]) == shared | {"loss/ncrl", "loss/bckd"}
    assert [event.step for event in events("session-2").Scalars("loss/total")] == [1, 2, 3, 4, 5, 6]
    sessions = json.loads((reference / "results.json").read_text())["sessions"]
    for name in ("all", "old", "new"):
        expected = {entry["session"]: entry["kmeans"][name] for entry in sessions if entry["kmeans"][name] is not None}
        assert {event.step: event.value for event in events("results").Scalars(f"kmeans/{name}")} == pytest.approx(
            expected
        )
    assert [image.step for image in events("results").Images("kmeans/confusion")] == [0, 1, 2]
