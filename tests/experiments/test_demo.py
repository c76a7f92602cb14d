import json

import numpy as np
import pytest

from keras_fact.experiments import demo
from tests.helpers import needs_tensorflow, run_python, start_python, wait_for_process

pytestmark = needs_tensorflow
LAUNCHER = "from keras_fact_launcher import main; main()"


@pytest.mark.slow
def test_mec_beats_source_only_in_the_demo_which_replaces_its_own_model(tmp_path):
    import tensorflow as tf
    from sklearn.datasets import load_digits

    scores_file = tmp_path / "saved_model" / "assets.extra" / "demo_scores.json"
    scores_file.parent.mkdir(parents=True)
    scores_file.write_text("{}")
    (tmp_path / "saved_model" / "saved_model.pb").touch()
    output = run_python("-c", LAUNCHER, "demo", f"--output={tmp_path}", "--steps=250")
    scores = json.loads(scores_file.read_text())
    assert scores["adapted"] > scores["source only"] > 0.4
    assert all(f"{score:.1%}" in output for score in scores.values())
    assert "Traceback" not in output
    assert (tmp_path / "backup-1" / scores_file.relative_to(tmp_path)).read_text() == "{}"

    served, (images, labels) = tf.saved_model.load(tmp_path / "saved_model"), demo.load()[2]
    accuracy = np.mean(np.argmax(served.serve(images), -1) == labels)
    assert accuracy == pytest.approx(scores["adapted"], abs=0.005)

    uci = load_digits()
    files = [tf.io.encode_png(np.uint8(digit[..., None] * 255 / 16)) for digit in uci.images]
    probabilities = served.serve_encoded(tf.stack(files))["probabilities"]
    assert np.mean(np.argmax(probabilities, -1) == uci.target) == pytest.approx(accuracy, abs=0.05)


@pytest.mark.slow
def test_the_demo_does_not_replace_another_model(tmp_path):
    (tmp_path / "saved_model").mkdir()
    output = wait_for_process(start_python("-c", LAUNCHER, "demo", f"--output={tmp_path}"), 1)
    assert "is not the demo's" in output
    assert "Traceback" not in output


def test_an_output_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="is a file"):
        demo.run_demo(tmp_path / "file")
