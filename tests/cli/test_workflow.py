"""From a deployed model to a new one: check, adapt, label, adapt again and predict."""

import csv
import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
from absl import flags
from keras import layers

from keras_fact.adaptation.network_fitter import NetworkFitter
from keras_fact.cli import commands
from keras_fact.cli.options import Options
from keras_fact.cli.sites import split_sites
from keras_fact.conversion.copying import wrap_model
from tests.helpers import get_trained_blob_classifier, needs_tensorflow, write_blob_images
from tests.reporting.browser import launch_browser, open_page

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
    lines = [f"{x['path']};{Path(x['path']).parent.name * (i >= 5)}" for i, x in enumerate(rows)]
    text = "\r\n".join(["path;label", *lines]).replace(";=", ";'=").encode("cp1252")
    Path("out/review.csv").write_bytes(text)
    monkeypatch.setattr(NetworkFitter, "_train", lambda *_: pytest.fail("It trained again."))
    run_command("adapt", ["=north"], ["out/review.csv"], review_count=10, **settings)
    assert "15 labels" in json.loads(Path("out/metrics.json").read_text())["reason"]
    assert Path("out/reviews/1.csv").read_bytes() == text

    # The second batch is labeled in the report, with the keyboard.
    second = [row["path"] for row in read_csv("out/review.csv")]
    with launch_browser() as browser, open_page(browser, Path("out/report.html"), 400) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.locator("#review-form").focus()
        for path in second:
            page.keyboard.press(str(CLASS_NAMES.index(Path(path).parent.name) + 1))
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as("downloaded.csv")
    run_command("adapt", ["=north"], ["downloaded.csv"], **settings)
    metrics, third = json.loads(Path("out/metrics.json").read_text()), read_csv("out/review.csv")
    assert [x["label_count"] for x in metrics["rounds"]] == [15, 25]
    assert metrics["verdict"] == "deploy"
    assert len({*second, *(row["path"] for row in rows + third)}) == 50
    labels = {x["path"]: x["label"].lstrip("'") for x in read_csv("out/labels.csv") if x["label"]}
    assert labels == {x: Path(x).parent.name for x in [*second, *(y["path"] for y in rows[5:])]}
    assert {x.parent.name for x in Path("out/serving").rglob("saved_model.pb")} == set("123")

    run_command("predict", ["=north"], model="out/model.keras", class_names=None)
    predictions = {row["path"]: row for row in read_csv("predictions.csv")}
    assert "cannot identify" in predictions.pop("'=north/a/broken.png")["error"]
    expected = [Path(path).parent.name.replace("=", "'=") for path in predictions]
    assert [row["prediction"] for row in predictions.values()] == expected

    settings = {"source": ["source"], "output": "out", "labelled": False, "exit_code": True}
    with pytest.raises(SystemExit, match="3"):
        run_command("check", ["=north"], ["out/labels.csv"], **settings)
    check = json.loads(Path("out/check.json").read_text())
    assert (
        check["verdict"] == "not good enough"
        and check["p_value"] < 0.05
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


def test_a_printed_command_has_the_same_options():
    settings = {"class_names": ["a,b", "it's"], "labelled": False, "scale": 0.5, "steps": 0}
    options = Options("adapt", ["x", "y z"], **settings)
    flags.FLAGS(shlex.split(options.format_command()))
    parsed = Options.from_flags("adapt")
    flags.FLAGS.unparse_flags()
    assert parsed == options
