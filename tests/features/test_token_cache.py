import shutil
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from ncenet.features import token_cache
from ncenet.features.token_cache import RECORD, TokenStore, clear_stores, list_stores
from tests.support import ROOT, command

SHAPE = (5, 64)
ROW = 2 * 5 * 64


def keys(numbers):
    return [(int(number // 2).to_bytes(16, "little"), int(number % 2)) for number in numbers]


def rows(numbers):
    return np.stack([np.random.default_rng(number).normal(size=SHAPE) for number in numbers]).astype(np.float16)


def store_in(root, budget=1e9, model="a"):
    return closing(TokenStore(root, {"backbone": model}, SHAPE, budget))


def cached_rows(store, count):
    """Return which of the first `count` rows the store has, after checking that each is right."""
    out = np.zeros((count, *SHAPE), np.float16)
    found = sorted(set(range(count)) - set(store.read(keys(range(count)), out)))
    assert np.array_equal(out[found], rows(range(count))[found])
    return found


def fill(root, seed, count):
    with store_in(root) as store:
        for numbers in np.random.default_rng(seed).permutation(count).reshape(-1, 4):
            store.write(keys(numbers), rows(numbers))


def writer(root, seed, count):
    imports = "from pathlib import Path; from tests.features.test_token_cache import fill"
    code = f"{imports}; fill(Path({str(root)!r}), {seed}, {count})"
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT)


def test_rows_are_shared_stored_once_and_kept_apart_by_trunk(tmp_path):
    with store_in(tmp_path) as first, store_in(tmp_path) as second, store_in(tmp_path, model="b") as other:
        first.write(keys([0, 1, 1]), rows([0, 1, 1]))
        second.write(keys([1, 3]), rows([1, 3]))
        assert cached_rows(first, 5) == cached_rows(second, 5) == [0, 1, 3]
        assert cached_rows(other, 5) == []
    assert sorted(store.views for store in list_stores(tmp_path)) == [0, 3]


def test_any_cut_or_flipped_byte_costs_only_a_recomputation(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(60):
        with store_in(tmp_path / str(trial)) as store:
            store.write(keys(range(6)), rows(range(6)))
        path = store.folder / ("tokens.bin", "index.bin")[trial % 2]
        content = bytearray(path.read_bytes())
        at = rng.integers(len(content))
        if trial % 4 < 2:
            del content[at:]
        else:
            content[at] ^= 0x40
        path.write_bytes(content)
        with store_in(tmp_path / str(trial)) as store:
            assert len(cached_rows(store, 6)) < 6
            store.write(keys(range(6)), rows(range(6)))
        with store_in(tmp_path / str(trial)) as store:
            assert cached_rows(store, 6) == list(range(6))


def test_writers_at_once_with_one_killed(tmp_path):
    writers = [writer(tmp_path, seed, 4000) for seed in range(3)]
    while not any(store.views > 500 for store in list_stores(tmp_path)) and writers[0].poll() is None:
        time.sleep(0.005)
    writers[0].kill()
    assert [process.wait() for process in writers][1:] == [0, 0]
    with store_in(tmp_path) as store:
        assert len(cached_rows(store, 4000)) == 4000
    assert list_stores(tmp_path)[0].views == 4000


def test_the_budget_covers_all_stores(tmp_path, capsys):
    budget = 5.5 * (ROW + RECORD.size)
    with store_in(tmp_path, budget) as first, store_in(tmp_path, budget, "b") as second:
        for store in (first, second, second):
            store.write(keys(range(3)), rows(range(3)))
        assert (cached_rows(first, 3), cached_rows(second, 3)) == ([0, 1, 2], [0, 1])
    assert capsys.readouterr().err.count("cache.budget_gb") == 1


def test_the_disks_reserve_is_left_free(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(token_cache, "RESERVE", shutil.disk_usage(tmp_path).total)
    with store_in(tmp_path) as store:
        store.write(keys([0]), rows([0]))
        assert cached_rows(store, 1) == []
    assert "nearly full disk" in capsys.readouterr().err


def test_a_cache_that_cannot_be_made_is_only_slow(tmp_path, capsys):
    (tmp_path / "file").touch()
    with store_in(tmp_path / "file" / "cache") as store:
        store.write(keys([0]), rows([0]))
        assert cached_rows(store, 1) == []
    assert "cannot be written" in capsys.readouterr().err


def test_clearing_does_not_disturb_a_run(tmp_path):
    with store_in(tmp_path) as running:
        running.write(keys([0]), rows([0]))
        clear_stores(tmp_path, list_stores(tmp_path))
        with store_in(tmp_path) as later:
            later.write(keys([2]), rows([2]))
            running.write(keys([1]), rows([1]))
            assert (cached_rows(running, 3), cached_rows(later, 3)) == ([0], [2])


@pytest.mark.parametrize("named", [False, True])
def test_the_command_shows_and_clears_only_the_cache(cache_folder, named):
    fill(cache_folder, 0, 8)
    with store_in(cache_folder, model="b") as other:
        (cache_folder / "tokens-of-mine").mkdir()
    assert "8 views" in command("ncenet", "cache").stdout
    assert command("ncenet", "cache", "--clear", *[other.folder.name] * named).returncode == 0
    assert [store.views for store in list_stores(cache_folder)] == [8] * named
    assert (cache_folder / "tokens-of-mine").exists()
