"""Any number of ranks, on any back end, gives the weights of one process."""

import json
import re

import pytest
import torch

import ncenet
from ncenet.features.token_cache import list_stores
from tests.runtime.jobs import launch, logged, two_nodes
from tests.support import assert_same_weights, protocol_file, saved_weights

VIEWS = 3 * (42 + 16 + 16) + 15 + 40  # The centre crop of every image, and two more views of each training image.
# Each split is one shard, so there are always fewer shards than ranks. Three ranks get 2, 3 and 3 images of a batch.
LAUNCHES = {
    "two_cpus": "2 x .*DDP",
    "multi_gpu --num_processes 3": "3 x .*DDP",
    "zero1 --num_processes 2": "2 x .*ZeRO-1",
    "zero2 --num_processes 2": "2 x .*ZeRO-2",
    "zero3 --num_processes 3": "3 x .*ZeRO-3",
    "zero1 --num_processes 3 --offload_optimizer_device cpu": "3 x .*ZeRO-1 with offload",
    "zero2 --num_processes 3 --offload_optimizer_device cpu": "3 x .*ZeRO-2 with offload",
    "zero3 --num_processes 2 --offload_optimizer_device cpu": "2 x .*ZeRO-3 with offload",
    "zero3 --num_processes 1": "1 x .*ZeRO-3",
}
QUICK = [("two_cpus", 2)]


@pytest.mark.parametrize(
    ("config", "views"),
    [
        pytest.param(config, views, marks=[] if (config, views) in QUICK else pytest.mark.slow)
        for config in LAUNCHES
        for views in (2, 0)
    ],
)
def test_the_weights_of_one_process(references, data, tiny, tmp_path, config, views):
    run = tmp_path / "run"
    output = launch(config, data, run, tiny | {"cache.views": views}, probe={"log": tmp_path})
    assert_same_weights(run, references[views], 1e-5)
    assert (run / "results.json").read_text() == (references[views] / "results.json").read_text()
    assert re.fullmatch(LAUNCHES[config], json.loads((run / "run.json").read_text())["hardware"])
    assert output.count("k-means accuracy") == 1

    shares = logged(tmp_path, "trunk")
    uncached = 2 * 8 * (15 + 6 + 6) + 3 * 15 + 57 + 16 + 16 + 24 + 32 + 40  # Steps, validations, catalogues, tests.
    assert sum(map(len, shares)) == (VIEWS if views else uncached)
    assert min(map(len, shares)) > 0.6 * max(map(len, shares))
    assert max(int(width) for rank in logged(tmp_path, "gathered") for width in rank) == tiny["head.bottleneck"]
    # A group that outlived the job could abort it. DeepSpeed keeps one of its own, idle since the last training step.
    groups = [threads.count("gloo_tcp_loop") for threads in logged(tmp_path, "threads")]
    assert max(groups) <= config.startswith("zero")


@pytest.mark.slow
def test_the_comparison_fails_when_the_gather_drops_gradients(reference, data, tiny, tmp_path):
    launch("two_cpus", data, tmp_path / "run", tiny, probe={"drop": True})
    assert saved_weights(tmp_path / "run").keys() == saved_weights(reference).keys()
    with pytest.raises(AssertionError, match="not close"):
        assert_same_weights(tmp_path / "run", reference, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["multi_node", "zero3"])
def test_nodes_with_their_own_folders_compute_each_view_once(reference, data, tiny, tmp_path, config):
    """They also differ in the settings that may differ."""
    second = {"settings": tiny | {"chunk_size": 1, "checkpoint_seconds": 0}}
    for ended in two_nodes(config, tmp_path, data, tiny, probe={"log": tmp_path}, second=second):
        assert ended.status == 0, ended.output
    assert_same_weights(tmp_path / "run-0", reference, 1e-5)
    assert not (tmp_path / "run-1").exists()
    shares = [len(share) for share in logged(tmp_path, "trunk")]
    assert shares == [list_stores(tmp_path / f"cache-{node}")[0].views for node in (0, 1)]
    assert sum(shares) == VIEWS


@pytest.mark.slow
@pytest.mark.parametrize("config", ["multi_gpu", "zero2", "zero3"])
def test_more_ranks_than_images_in_a_batch(source, tiny, tmp_path, config):
    ncenet.prepare(source, tmp_path / "data", protocol_file(tmp_path, new_images=1, seen_images=1))
    ncenet.train(tmp_path / "data", tmp_path / "one", overrides=tiny)
    launch(f"{config} --num_processes 3", tmp_path / "data", tmp_path / "run", tiny | {"chunk_size": 2})
    assert_same_weights(tmp_path / "run", tmp_path / "one", 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["two_cpus", "zero1 --num_processes 2", "zero3 --num_processes 2"])
@pytest.mark.parametrize(("precision", "error"), [("bf16", 0.2), ("fp16", 0.05)])
def test_half_precision_moves_the_weights_as_it_does_in_one_process(data, tiny, tmp_path, config, precision, error):
    def trained(run):
        weights = saved_weights(tmp_path / run)
        assert {weight.dtype for weight in weights.values()} == {torch.float32}
        return torch.cat([weight.flatten() for weight in weights.values()])

    settings = tiny | {"precision": precision}
    ncenet.train(data, tmp_path / "start", overrides=settings | {"base.epochs": 0, "incremental.epochs": 0})
    ncenet.train(data, tmp_path / "one", overrides=settings)
    launch(config, data, tmp_path / "run", settings)
    assert (trained("run") - trained("one")).norm() < error * (trained("one") - trained("start")).norm()
