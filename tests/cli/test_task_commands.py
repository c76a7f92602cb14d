"""Segmentation and regression, from files to a served model."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from keras_fact.cli import commands
from keras_fact.cli.options import Options
from tests.helpers import (
    compute_dice,
    create_bars,
    create_disks,
    get_trained_segmenter,
    needs_tensorflow,
    run_python,
    write_images,
)

pytestmark = [needs_tensorflow, pytest.mark.slow]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command, **options):
    commands.run_command(Options(command, **options))


def write_disks(root, sizes, **settings):
    masks = []
    for index, size in enumerate(sizes):
        (image,), (mask,) = create_disks(1, size, seed=index, **settings)
        write_images(root, f"images/{index}.png", image=Image.fromarray(image[..., 0]))
        write_images(root, f"masks/{index}.png", image=Image.fromarray(np.uint8(255 * mask)))
        masks.append(mask)
    return masks


def test_an_adapted_segmenter_writes_and_serves_the_same_masks(tmp_path):
    masks = write_disks(tmp_path / "target", [17, 17, 21, 16], contrast=25, brightness=20)
    get_trained_segmenter().save("start.keras")
    run_command("adapt", model="start.keras", target="target", output="out")
    run_command("predict", model="out/model.keras", target="target", output="predicted")
    run_command("evaluate", model="out/model.keras", target="target", output="out")
    predicted = [np.asarray(Image.open(f"predicted/{index}.png")) for index in range(4)]
    dice = compute_dice(*(np.concatenate([x.ravel() for x in part]) for part in (predicted, masks)))
    assert dice > 0.9
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["methods"][0]["dice"] == dice
    assert json.loads((tmp_path / "out" / "evaluation.json").read_text())["dice"] == dice
    assert (tmp_path / "out" / "report.html").read_text().count('alt="after"') == 4
    with pytest.raises(FileExistsError, match="would replace the image"):
        run_command(
            "predict",
            model="out/model.keras",
            target="target",
            output="target/images",
            overwrite=True,
        )

    script = """
import sys, numpy as np, tensorflow as tf
served = tf.saved_model.load("out/saved_model")
np.save("served.npy", served.serve_encoded([tf.io.read_file("target/images/2.png")])["masks"][0])
assert "keras_fact" not in sys.modules
"""
    run_python("-c", script)
    np.testing.assert_array_equal(np.load("served.npy"), predicted[2])


def test_train_makes_a_unet_whose_masks_have_the_size_of_their_files(tmp_path):
    masks = write_disks(tmp_path / "source", [24, 30] * 8)
    run_command("train", source=["source"], image_size="16", steps=80, output="out")
    run_command("predict", model="out/model.keras", target="source/images/1.png")
    assert compute_dice(np.asarray(Image.open("predicted_masks/1.png")), masks[1]) > 0.8


def test_a_list_of_values_trains_a_regression(tmp_path):
    import tensorflow as tf

    images, angles = create_bars(64)
    for index, image in enumerate(images):
        write_images(tmp_path, f"bars/{index:02}.png", image=Image.fromarray(image[..., 0]))
    lines = [f"bars/{index:02}.png,{angle}\n" for index, angle in enumerate(angles)]
    (tmp_path / "angles.csv").write_text("".join(["path,angle\n", *lines]))
    settings = {"model": "small", "image_size": "12", "steps": 100, "output": "out"}
    run_command("train", source=["angles.csv"], target="bars", **settings)
    run_command("predict", model="out/model.keras", target="bars")
    with open("predictions.csv", encoding="utf-8-sig") as file:
        predicted = np.array([float(row["prediction"]) for row in csv.DictReader(file)])
    assert np.abs(predicted - angles).mean() < 5
    served = tf.saved_model.load("out/saved_model")
    values = served.serve_encoded([tf.io.read_file("bars/00.png")])["values"]
    assert values.numpy()[0, 0] == pytest.approx(predicted[0], abs=1e-2)
    with pytest.raises(ValueError, match="needs a classifier"):
        run_command("check", model="out/model.keras", source=["angles.csv"], target="bars")
