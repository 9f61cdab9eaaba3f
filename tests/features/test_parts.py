import numpy as np

from ncenet.features.parts import MEAN_PATCH, PRETRAINED, TRAINED, UNNORMALISED, Features


def test_parts_are_views_by_name():
    values = np.arange(12).reshape(2, 6)
    features = Features(values, (PRETRAINED, MEAN_PATCH, TRAINED))
    assert features[1:].part(MEAN_PATCH).tolist() == [[8, 9]]
    assert features.frozen.tolist() == values[:, :4].tolist()
    assert np.shares_memory(features.frozen, values)
    assert Features(values, (UNNORMALISED, TRAINED)).frozen.shape == (2, 0)
