import pytest

import ncenet


@pytest.fixture(scope="session")
def references(reference, data, tiny, tmp_path_factory):
    """One undisturbed process, by cache.views."""
    fresh = tmp_path_factory.mktemp("fresh") / "run"
    ncenet.train(data, fresh, overrides=tiny | {"cache.views": 0})
    return {2: reference, 0: fresh}
