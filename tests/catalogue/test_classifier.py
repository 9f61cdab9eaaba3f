"""Both kinds of classifier keep the promises of the protocol."""

import numpy as np
import pytest

from ncenet.catalogue.classifier import CatalogueClassifier, HeadClassifier, classifier_for
from ncenet.data.manifest import Manifest
from ncenet.data.shards import ImageSet
from ncenet.recipes import load_config
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.store import RunStore
from ncenet.workflows.open_run import open_encoders


@pytest.mark.parametrize(("name", "expected"), [("frozen", CatalogueClassifier), ("happy", HeadClassifier)])
def test_a_saved_classifier_gives_the_scores_of_its_session(tiny, data, tmp_path, name, expected):
    images, store = ImageSet(data, Manifest.load(data).splits["test"]), CatalogueStore(RunStore(tmp_path))
    known, random = np.flatnonzero(images.labels < 3), np.random.default_rng(0)
    with open_encoders(load_config("default", tiny | {"method": name})) as (models, extractor):
        kind, base, later = classifier_for(models.method_class), models.build([3]), models.build([3, 2])
        (features,) = extractor.extract([base.tail], images, "", kind.parts)
    assert (kind, features.parts) == (expected, expected.parts)

    def check(learnt, method, features, categories):
        learnt.classifier.save(store, method.session, features, learnt.categories)
        loaded = kind.load(method, store, method.session)
        assert len(loaded) == categories
        assert learnt.scores.values.shape == (len(features), categories)
        np.testing.assert_equal(loaded.score(features), learnt.scores)

    check(kind.fit(base, features[known], images.labels[known], known % 4 == 0, random), base, features[known], 3)
    check(kind.load(later, store, 0).update(features, None, 2, random), later, features, 5)
