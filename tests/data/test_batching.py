import types

import keras
import numpy as np
import pytest

import keras_fact as kf

tf = pytest.importorskip("tensorflow")
Dataset = tf.data.Dataset


def create_indexed_images(start, stop):
    """Return images whose pixels equal their index, and their labels, sorted by class."""
    indices = np.arange(start, stop)
    return np.tile(np.float32(indices)[:, None, None, None], (1, 2, 3, 1)), indices // 50


def get_image_indices(batches):
    return (
        np.concatenate([np.asarray(images)[:, 0, 0, 0] for images in batches]).astype(int).tolist()
    )


INPUT_FORMATS = {
    "arrays": lambda data: data,
    "unbatched": Dataset.from_tensor_slices,
    "batched": lambda data: Dataset.from_tensor_slices(data).batch(7),
    "unknown cardinality": lambda data: Dataset.from_tensor_slices(data).filter(lambda *_: True),
    "unknown rank": lambda data: Dataset.from_tensor_slices(data).map(
        lambda x, y: (tf.numpy_function(np.copy, [x], x.dtype), y), num_parallel_calls=2
    ),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_pool_yields_each_image_once_per_epoch_and_reshuffles(input_format):
    dataset = kf.data.pool(
        [
            INPUT_FORMATS[input_format](create_indexed_images(0, 150)),
            INPUT_FORMATS[input_format](create_indexed_images(150, 200)),
        ],
        20,
    )
    assert len(dataset) == 10
    orders = []
    for _ in range(2):
        images, labels = zip(*dataset, strict=True)
        orders.append(get_image_indices(images))
        assert sorted(orders[-1]) == list(range(200))
        assert np.concatenate(labels).tolist() == [index // 50 for index in orders[-1]]
        assert all(len(np.unique(batch)) > 2 for batch in labels)
    assert orders[0] != orders[1]


@pytest.mark.parametrize("input_format", ["arrays", "batched"])
@pytest.mark.parametrize(("source_count", "target_count"), [(30, 3), (3, 30), (2, 3)])
def test_pair_covers_the_larger_domain_with_full_batches(input_format, source_count, target_count):
    source, target = (
        INPUT_FORMATS[input_format](create_indexed_images(0, source_count)),
        INPUT_FORMATS[input_format](create_indexed_images(100, 100 + target_count)),
    )
    batches = list(kf.data.pair(source, target, 8))
    assert len(batches) == -(-max(source_count, target_count) // 8)
    assert all(len(x["source"]) == len(x["target"]) == len(y) == 8 for x, y in batches)
    assert set(get_image_indices(x["source"] for x, _ in batches)) == set(range(source_count))
    assert set(get_image_indices(x["target"] for x, _ in batches)) == set(
        range(100, 100 + target_count)
    )


def test_a_long_sorted_stream_is_shuffled_from_the_first_batch():
    _, labels = next(
        iter(kf.data.pool(INPUT_FORMATS["batched"](create_indexed_images(0, 50_000)), 200))
    )
    assert np.histogram(labels, bins=4, range=(0, 1000))[0].min() > 25


def test_random_transforms_in_a_stream_are_drawn_for_each_epoch():
    noise = keras.layers.GaussianNoise(1.0)
    noisy_dataset = Dataset.from_tensor_slices(create_indexed_images(0, 4)).map(
        lambda x, y: (noise(x, training=True), y)
    )
    dataset = kf.data.pool(noisy_dataset, 4).repeat(3)
    assert len(np.unique([np.asarray(x)[:, 0, 0, 0] for x, _ in dataset])) == 12


def test_sample_weights_stay_aligned_with_images_and_default_to_one():
    weighted = (*create_indexed_images(2, 6), np.arange(2, 6))
    ((x, _, weights),) = kf.data.pair(
        [create_indexed_images(0, 2), weighted], create_indexed_images(0, 3)[0], 6
    )
    assert weights.numpy().tolist() == [max(index, 1) for index in get_image_indices([x["source"]])]


def test_the_seed_determines_the_order():
    orders = [
        get_image_indices(x for x, _ in kf.data.pool(create_indexed_images(0, 40), 8, seed=s))
        for s in (1, 1, 2)
    ]
    assert orders[0] == orders[1] != orders[2]


def create_variable_size_dataset():
    return Dataset.range(1, 5).map(lambda side: (tf.zeros((side, side, 1)), 0))


X, Y = create_indexed_images(0, 4)


@pytest.mark.parametrize(
    ("sources", "target", "message"),
    [
        ((X, Y), X[:, :1], r"the source has \(2, 3, 1\) and the target has \(1, 3, 1\). Resize"),
        ([(X, Y), (X[:, :1], Y)], X, "source 1 has"),
        ([(X, Y), (X, np.eye(4))], X, "all sparse or all one-hot"),
        ((X, Y[:3]), X, "one row of labels"),
        ((X, np.array(list("abcd"))), X, "map class names to indices"),
        (X, X, "Sources need labels"),
        ([], X, "list of sources is empty"),
        ((X, Y), X[:0], "the target is empty"),
        ((X, Y), lambda: Dataset.from_tensor_slices(X).take(0), "the target is empty"),
        ((X, Y), lambda: Dataset.from_tensor_slices(X).repeat(), "is infinite"),
        (lambda: Dataset.from_tensor_slices({"image": X, "label": Y}), X, "as_supervised"),
        (create_variable_size_dataset, X, "differ in shape"),
        ((X, Y), lambda: Dataset.from_tensors(X).repeat(10**15), "Set TMPDIR"),
    ],
)
def test_invalid_input_raises_descriptive_errors(sources, target, message):
    sources, target = (x() if isinstance(x, types.FunctionType) else x for x in (sources, target))
    with pytest.raises(ValueError, match=message):
        kf.data.pair(sources, target, 2)


def test_autotuning_is_disabled_in_derived_datasets():
    batches = (
        kf.data.pool((np.zeros((4, 2, 2, 1)), np.zeros(4, int)), 2).repeat().map(lambda x, _: x)
    )
    assert batches.options().autotune.enabled is False
