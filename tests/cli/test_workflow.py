"""From a deployed model to a new one: check, adapt, label, adapt again and predict."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.adaptation.network_fitter import NetworkFitter
from keras_fact.cli import commands
from keras_fact.cli.model_files import wrap_model
from keras_fact.cli.options import Options
from keras_fact.cli.sites import split_sites
from tests.helpers import get_trained_blob_classifier, needs_tensorflow, write_blob_images

pytestmark = needs_tensorflow
CLASS_NAMES = ["=1+1", "a", "b", "café"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blob_images(tmp_path / "source", CLASS_NAMES)
    write_blob_images(tmp_path / "=north", CLASS_NAMES, scale=10, offset=200)
    rescaling = layers.Rescaling(1 / 50, -80 / 50)
    wrap_model(get_trained_blob_classifier(), (8, 8, 1), rescaling).save("own.keras")


def run_command(command, targets, support_sets=(), **options):
    options = Options(command, **{"model": "own.keras", "class_names": CLASS_NAMES} | options)
    commands.run_sites(split_sites(options, targets, support_sets))


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.optimized_graphs
def test_the_review_loop_reuses_candidates_and_keeps_labels_and_text(monkeypatch):
    Path("=north", "a", "broken.png").write_text("not an image")
    settings = {"output": "out", "steps": 8, "labelled": False}
    with pytest.warns(UserWarning, match="(?s)Leaving out.*broken.png"):
        run_command("adapt", ["=north"], **settings)
    rows = read_csv("out/review.csv")
    assert [row["label"] for row in rows] == [""] * 20
    with pytest.raises(ValueError, match="Fill them in"):
        run_command("adapt", ["=north"], ["out/review.csv"], **settings)

    # As a spreadsheet in a European locale saves it, with five rows left blank.
    lines = [
        f"{x['path']};{Path(x['path']).parent.name * (i >= 5)};{x['review_weight']},0"
        for i, x in enumerate(rows)
    ]
    text = "\r\n".join(["path;label;review_weight", *lines]).replace(";=", ";'=").encode("cp1252")
    Path("out/review.csv").write_bytes(text)
    support_sets, train = [], NetworkFitter._train
    monkeypatch.setattr(
        NetworkFitter, "_train", lambda *args: support_sets.append(args[2]) or train(*args)
    )
    run_command("adapt", ["=north"], ["out/review.csv"], **settings)
    assert None not in support_sets
    assert "15 labels" in json.loads(Path("out/metrics.json").read_text())["reason"]
    assert Path("out/review.csv").read_bytes() == text
    assert sorted(x.parent.name for x in Path("out/serving").rglob("saved_model.pb")) == ["1", "2"]
    assert [path.name for path in Path("out").glob("*.csv")] == ["review.csv"]

    run_command("predict", ["=north"], model="out/model.keras", class_names=None)
    predictions = {row["path"]: row for row in read_csv("predictions.csv")}
    assert "cannot identify" in predictions.pop("'=north/a/broken.png")["error"]
    expected = [Path(path).parent.name.replace("=", "'=") for path in predictions]
    assert [row["prediction"] for row in predictions.values()] == expected

    run_command(
        "check", ["=north"], ["out/review.csv"], source=["source"], output="out", labelled=False
    )
    check = json.loads(Path("out/check.json").read_text())
    assert (
        check["p_value"] < 0.05
        and check["source_accuracy"] > 0.95 > check["target_accuracy"]["high"]
    )


@pytest.mark.slow
def test_each_site_gets_its_own_model_and_the_source_keeps_one(capsys):
    write_blob_images(Path("south"), CLASS_NAMES, scale=10, offset=20)
    settings = {"source": ["source"], "output": "out", "steps": 0}
    run_command("adapt", ["north==north", "south"], **settings)
    for site in "north", "south":
        metrics = json.loads(Path("out", site, "metrics.json").read_text())
        accuracies = metrics["source_accuracies"]
        assert min(metrics["methods"][0]["accuracy"], accuracies["source"]) > 0.95
        assert Path("out", site, "source_model", "saved_model", "saved_model.pb").exists()
    run_command("adapt", ["north==north", "south"], **settings)
    assert capsys.readouterr().out.count("Keeping the finished result") == 2
    next(Path("south", "a").iterdir()).rename(Path("south", "b", "relabeled.png"))
    with pytest.raises(FileExistsError, match=r"south holds .* other target images\."):
        run_command("adapt", ["north==north", "south"], **settings)
    model = keras.saving.load_model("own.keras")
    model.weights[-1].assign_add(np.ones(model.weights[-1].shape, "float32"))
    model.save("own.keras")
    with pytest.raises(FileExistsError, match=r"north holds .* other weights\."):
        run_command("adapt", ["north==north", "south"], **settings)


@pytest.mark.parametrize(
    ("targets", "support_sets", "message"),
    [
        (["source", "source"], [], "its own name"),
        (["../x=source", "y=source"], [], "its own name"),
        (["x=source", "y=source"], ["z=source"], "another site of x, y"),
        (["x=source", "y=nowhere"], [], "nowhere does not exist"),
        (["source"], ["source", "source"], "more than once"),
    ],
)
def test_ambiguous_sites_are_refused(targets, support_sets, message):
    with pytest.raises((ValueError, OSError), match=message):
        run_command("adapt", targets, support_sets, output="out")


def test_a_site_takes_the_whole_name_of_its_directory():
    targets = ["cam.1", "cam.2", "v1.5.csv"]
    Path("cam.1").mkdir()
    Path("cam.2").mkdir()
    Path("v1.5.csv").touch()
    sites = split_sites(Options("adapt", output="out"), targets, [])
    assert [site.output for site in sites] == ["out/cam.1", "out/cam.2", "out/v1.5"]


@pytest.mark.parametrize(
    ("command", "output", "file"),
    [("predict", "out.csv", "out.csv"), ("evaluate", "out", "out/metrics.json")],
)
def test_overwrite_does_not_replace_an_edited_file(command, output, file):
    for _ in range(2):
        run_command(command, ["source"], output=output, overwrite=True)
    Path(file).write_bytes(content := Path(file).read_bytes().replace(b"0", b"1"))
    with pytest.raises(FileExistsError, match="was edited"):
        run_command(command, ["source"], output=output, overwrite=True)
    assert Path(file).read_bytes() == content
