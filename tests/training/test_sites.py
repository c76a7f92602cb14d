import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.data.sampler import BatchSampler
from keras_fact.layers import DomainWhitening
from tests import reference
from tests.helpers import (
    assert_close,
    create_classifier,
    create_images,
    create_labeled_batch,
    create_trainer,
    fit_model,
)

SITES = {"dim": 0.5 * create_images(8, seed=1), "bright": 0.2 * create_images(8, seed=2) + 0.8}


def test_batches_alternate_between_sites_and_cover_each_once():
    sites = {"a": create_images(8), "b": create_images(4, seed=1) + 1}
    batches = [x for x, _ in BatchSampler(create_labeled_batch(4), sites, 4, 0).iterate_epoch()]
    assert [x["site"].tolist() for x in batches] == [[0] * 4, [1] * 4] * 2
    assert_close(
        np.sort(np.concatenate([x["target"] for x in batches[::2]]), None),
        np.sort(sites["a"], None),
    )
    assert all(x["target"].min() >= 1 for x in batches[1::2])


@pytest.mark.parametrize("target", [{}, {"source": create_images(8)}, {1: create_images(8)}])
def test_invalid_site_names_are_refused(target):
    with pytest.raises(ValueError, match="site names"):
        kf.data.pair(create_labeled_batch(), target, 4)


@pytest.mark.slow
def test_each_site_has_its_own_statistics_after_saving_and_none_is_the_default(tmp_path):
    model, source = create_classifier(DomainWhitening(1)), create_labeled_batch()
    trainer = create_trainer(model, [kf.objectives.Entropy()], keras.optimizers.SGD(0.0))
    fit_model(trainer, kf.data.pair(source, SITES, 8), epochs=2)
    trainer.save(tmp_path / "trainer.keras")
    trainer = keras.saving.load_model(tmp_path / "trainer.keras")
    head = keras.Sequential([layers.Flatten(), model.layers[-1]])
    for name, images in (SITES | {"source": source[0]}).items():
        expected = head(np.float32(reference.whiten_features(images, 1)))
        assert_close(kf.fold(trainer, domain=name)(images), expected, 1e-3)
    with trainer.site_scope("dim"):
        assert_close(trainer.predict(SITES["dim"], verbose=0), kf.fold(trainer)(SITES["dim"]), 1e-3)
    for call in kf.fold, kf.convert, lambda x: x.predict(source[0]), lambda x: x.export(tmp_path):
        with pytest.raises(ValueError, match="Choose one"):
            call(trainer)
    with pytest.raises(ValueError, match="has the sites"):
        fit_model(trainer, kf.data.pair(source, SITES["dim"], 8))
