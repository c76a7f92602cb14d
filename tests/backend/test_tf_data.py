import gc
import weakref

import numpy as np

from keras_fact.backend import tf_data
from tests.helpers import needs_tensorflow


@needs_tensorflow
def test_collecting_an_unfinished_iterator_finalizes_its_generator_and_frees_the_data(capfd):
    def start_iteration():
        batch = np.ones((2, 3), "float32")
        dataset = tf_data.from_batches(lambda: (batch for _ in range(2)), batch[:0], 2, steps=2)
        # `fit` leaves its iterator in a reference cycle.
        cycle = [iter(dataset.repeat())]
        cycle.append(cycle)
        np.testing.assert_array_equal(next(cycle[0]), batch)
        return weakref.ref(batch)

    reference = start_iteration()
    for _ in range(3):
        gc.collect()
    assert "Could not find callback" not in capfd.readouterr().err
    assert reference() is None
