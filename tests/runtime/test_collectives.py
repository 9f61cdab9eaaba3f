import numpy as np
import pytest

from ncenet.runtime.collectives import Rows


@pytest.mark.parametrize("seed", range(20))
def test_a_row_has_one_home_and_a_node_shares_its_rows_evenly(seed):
    random = np.random.default_rng(seed)
    nodes = random.integers(1, 5, random.integers(1, 6)).tolist()
    node_of_rank = np.repeat(np.arange(len(nodes)), nodes)
    identities, homes = random.integers(2**64, size=200, dtype=np.uint64), {}
    for size in (1, 3, 50, 200):
        batch = random.choice(identities, size, replace=False)
        order, rows = Rows.by_node(batch, nodes)
        parts = [batch[order[Rows(rows.counts, rank).own]] for rank in range(sum(nodes))]
        assert sorted(np.concatenate(parts)) == sorted(batch)
        for node, part in zip(node_of_rank, parts, strict=True):
            assert all(homes.setdefault(identity, node) == node for identity in part)
            assert np.ptp(np.array(rows.counts)[node_of_rank == node]) <= 1


def test_one_node_keeps_the_order():
    order, rows = Rows.by_node(np.arange(8, dtype=np.uint64)[::-1], [3])
    assert (order.tolist(), rows.counts) == (list(range(8)), (2, 3, 3))
