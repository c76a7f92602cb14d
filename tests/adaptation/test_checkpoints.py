import json

import keras
import numpy as np
import pytest

import keras_fact as kf
from keras_fact.adaptation.checkpoints import validate_backup_fingerprint
from keras_fact.objectives.equivariance import EquivariantTeacher
from tests.helpers import create_classifier, create_images, create_labeled_batch, needs_tensorflow

X, Y = create_labeled_batch(200)


def create_checkpoint(directory, **overrides):
    arguments = {
        "settings": {"steps": 5},
        "model": create_classifier(keras.layers.Rescaling(overrides.pop("scale", 1))),
        "objectives": [kf.objectives.MEC()],
        "source": (X, Y),
        "target": X,
    }
    validate_backup_fingerprint(directory, **arguments | overrides)
    (directory / "latest.weights.h5").touch()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"settings": {"steps": 6}}, "settings"),
        ({"objectives": [kf.objectives.MEC(ramp=0)]}, "methods"),
        ({"scale": 2}, "layers"),
        ({"source": (X, Y[::-1])}, "source images"),
        ({"target": np.concatenate([X[:101], create_images(1, seed=1), X[102:]])}, "target images"),
    ],
)
def test_a_checkpoint_resumes_only_the_same_run(overrides, cause, tmp_path):
    create_checkpoint(tmp_path)
    create_checkpoint(tmp_path)
    with pytest.raises(FileExistsError, match=f"with other {cause}\\."):
        create_checkpoint(tmp_path, **overrides)


@needs_tensorflow
def test_a_shuffled_or_augmented_stream_matches_its_checkpoint_on_each_pass(tmp_path):
    import tensorflow as tf

    shuffled = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(200)
    augmented = shuffled.map(lambda x, y: (x + tf.random.normal(()), y))
    for _ in range(2):
        create_checkpoint(tmp_path, source=[shuffled, augmented])
    with pytest.raises(FileExistsError, match="source images"):
        create_checkpoint(tmp_path, source=[shuffled.map(lambda x, y: (x, 2 - y)), augmented])


def test_the_default_methods_have_the_hash_that_version_0_6_0_recorded(tmp_path):
    objectives = [kf.objectives.FACT(), kf.objectives.MEC(), EquivariantTeacher()]
    create_checkpoint(tmp_path, objectives=objectives)
    expected = "836ddeacc1da4ee5f4985b7e9f6ec03433654fe5056b9d2cde3f4236f9aba305"
    assert json.loads((tmp_path / "fingerprint.json").read_text())["methods"] == expected
