import numpy as np
import pytest

import ncenet
from ncenet import NcenetError
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.store import RunStore


@pytest.mark.parametrize("width", [1, 2, 3, 8, 97])
def test_matrices_come_back_bit_for_bit(tmp_path, width):
    store, any_matrix = CatalogueStore(RunStore(tmp_path)), np.random.default_rng(width).random((width, width), "f")
    for session, matrix in enumerate((any_matrix + any_matrix.T, any_matrix, any_matrix * any_matrix.T)):
        arrays = {"covariance.matrix": matrix, "frozen_covariance.matrix": np.eye(width, dtype="f")}
        store.save_catalogue_arrays(session, arrays)
        np.testing.assert_equal(store.catalogue_arrays(session), arrays)


@pytest.mark.parametrize("name", ["0/catalogue.safetensors", "1/catalogue.safetensors", "1/gallery.json"])
@pytest.mark.parametrize("content", ["", "[{}]", "7"])
def test_a_damaged_file_is_named(grown, name, content):
    (grown / "sessions" / name).write_text(content)
    with pytest.raises(NcenetError, match=f"{name} is missing or damaged"):
        ncenet.report(grown)
