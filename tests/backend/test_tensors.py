import re

import pytest

from keras_fact.backend import tensors
from keras_fact.ops import whitening
from tests import reference
from tests.helpers import ON_TENSORFLOW, assert_close, create_images, needs_tensorflow


def compute_covariance(x):
    return whitening.compute_moments(x, 8).covariance


@needs_tensorflow
def test_the_covariance_is_multiplied_in_float64_where_tensorflow_could_use_tf32(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(tensors, "may_use_tf32", lambda: True)
    x = create_images(1, shape=(5, 6, 8))
    function = tf.function(compute_covariance).get_concrete_function(x)
    products = [op for op in function.graph.get_operations() if re.search("Einsum|MatMul", op.type)]
    assert {op.inputs[0].dtype for op in products} == {tf.float64}
    assert_close(function(tf.constant(x))[0], reference.compute_moments(x, 8)[1])


@pytest.mark.skipif(ON_TENSORFLOW, reason="a JAX feature")
def test_the_covariance_is_multiplied_at_the_highest_precision_on_jax():
    import jax

    program = str(jax.make_jaxpr(compute_covariance)(create_images(1, shape=(5, 6, 8))))
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST") > 0
