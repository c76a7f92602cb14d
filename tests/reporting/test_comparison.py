"""What Python users get from a `Comparison`."""

import json
import logging
from pathlib import Path

import keras
import pytest

import keras_fact as kf
from keras_fact.conversion.copying import wrap_model
from tests.helpers import create_blobs, get_trained_blob_classifier, write_blob_images

CLASS_NAMES = ["1.0", "<b>", "=1+1", "d"]


@pytest.mark.slow
def test_a_comparison_names_files_calls_callbacks_and_saves_itself(tmp_path, capsys, caplog):
    root = write_blob_images(tmp_path / "target", CLASS_NAMES, scale=10, offset=200)
    target = kf.data.from_folders(root, 8, channels=1)
    rescaling = keras.layers.Rescaling(1 / 50, -80 / 50)
    model, steps = wrap_model(get_trained_blob_classifier(), (8, 8, 1), rescaling), []
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: steps.append(1)
    )
    with caplog.at_level(logging.INFO, "keras_fact"):
        result = kf.compare(model, None, target, steps=4, callbacks=[callback])
    assert len(steps) == 2 * 4
    assert "Training: self-training, any prior" in caplog.messages
    assert f"<p>Verdict: {result.verdict}." in result._repr_html_()

    rows = result.predict()
    assert len(rows) == 80
    correct_count = sum(
        int(row["prediction"]) == CLASS_NAMES.index(Path(row["path"]).parent.name) for row in rows
    )
    assert correct_count / 80 == result.rows[0]["accuracy"] > 0.9

    result.save(output := tmp_path / "out", review_count=5)
    lines = (output / "review.csv").read_text("utf-8-sig").splitlines()
    assert lines == [
        "path,label,review_weight",
        *(f"{path},,1" for path in result.select_review_paths(5)),
    ]
    assert json.loads((output / "metrics.json").read_text())["verdict"] == "label more"
    assert "<h1>Label more</h1>" in (output / "report.html").read_text()
    with pytest.raises(FileExistsError, match="exists"):
        result.save(output)
    (output / "review.csv").write_text("edited")
    result.save(output, overwrite=True)
    assert (output / "review.csv").read_text() == "edited"
    assert capsys.readouterr().out == ""


def test_images_without_files_are_named_by_their_indices():
    result = kf.compare(get_trained_blob_classifier(), None, create_blobs([1] * 4, 32)[0], steps=0)
    assert [row["index"] for row in result.predict()] == list(range(32))
    with pytest.raises(ValueError, match="select_review_indices"):
        result.select_review_paths()
