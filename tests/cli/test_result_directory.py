import json
import os
import shutil

import pytest

from keras_fact.backend import write_json
from keras_fact.reporting.result_directory import ResultDirectory

FINGERPRINT = {"steps": 8, "weights": "first"}


def run_stub(path, text="1", *, overwrite=False, is_review=False, may_reuse=False, **changes):
    """Write a result whose files contain `text`. Return whether the previous one was reused."""
    directory, fingerprint = ResultDirectory(path, overwrite), FINGERPRINT | changes
    with directory.acquire_lock():
        if directory.check_run(fingerprint, is_review, may_reuse):
            return True
        directory.run_resumably(lambda backup: (backup / "weights.h5").touch(), fingerprint)
        with directory.stage_result({"kept": text}, fingerprint, keep_checkpoints=True) as staging:
            (staging / "saved_model").mkdir()
            for name in "model.keras", "report.html", "saved_model/saved_model.pb", "review.csv":
                (staging / name).write_text(text)
            directory.archive_file("review.csv")
    return False


def test_versions_are_added_to_the_same_serving_directory(tmp_path):
    (tmp_path / "serving").mkdir()
    descriptor = os.open(tmp_path / "serving", os.O_RDONLY)
    run_stub(tmp_path, "1")
    for name in "serving/models.config", "saved_model/notes.txt":
        (tmp_path / name).write_text("user")
    run_stub(tmp_path, "2", is_review=True)
    run_stub(tmp_path, "3", overwrite=True, steps=9)
    names = sorted(os.listdir(descriptor))
    os.close(descriptor)
    assert names == ["1", "2", "3", "models.config"]
    assert [x.read_text() for x in sorted(tmp_path.glob("serving/*/*"))] == ["1", "2", "3"]
    assert (tmp_path / "saved_model" / "notes.txt").read_text() == "user"
    assert not any(tmp_path.glob("backup-*"))


def test_an_edited_review_file_is_archived_before_it_is_replaced(tmp_path):
    run_stub(tmp_path, "1")
    (tmp_path / "review.csv").write_text("1;cat")
    run_stub(tmp_path, "2", overwrite=True)
    run_stub(tmp_path, "3", overwrite=True)
    contents = {file.name: file.read_text() for file in tmp_path.rglob("*.csv")}
    assert contents == {"review.csv": "3", "1.csv": "1;cat"}


@pytest.mark.parametrize("name", ["model.keras", "report.html", "saved_model/saved_model.pb"])
@pytest.mark.parametrize("flag", ["overwrite", "is_review"])
def test_an_edited_result_is_not_replaced(name, flag, tmp_path):
    run_stub(tmp_path)
    (tmp_path / name).write_text("edited")
    with pytest.raises(FileExistsError, match=f"{name} was edited"):
        run_stub(tmp_path, **{flag: True})
    assert (tmp_path / name).read_text() == "edited"


@pytest.mark.parametrize("flag", ["may_reuse", "is_review"])
def test_a_result_is_reused_or_reviewed_only_with_the_same_inputs(flag, tmp_path):
    run_stub(tmp_path)
    shutil.rmtree(tmp_path / ".checkpoints")
    with pytest.raises(FileExistsError, match=r"with other weights\."):
        run_stub(tmp_path, weights="second", **{flag: True})
    assert run_stub(tmp_path, **{flag: True}) == (flag == "may_reuse")


def test_the_inputs_of_an_unfinished_run_do_not_validate_the_previous_result(tmp_path):
    run_stub(tmp_path)
    directory, fingerprint = ResultDirectory(tmp_path, True), FINGERPRINT | {"weights": "second"}
    directory.run_resumably(lambda _: None, fingerprint)
    with pytest.raises(FileExistsError, match="with other weights"):
        run_stub(tmp_path, weights="second", may_reuse=True)


def test_a_run_that_stopped_before_its_last_file_resumes_without_overwrite(tmp_path):
    run_stub(tmp_path, "1")
    (tmp_path / "metrics.json").unlink()
    (tmp_path / ".checkpoints").rename(tmp_path / ".unfinished")
    run_stub(tmp_path, "2")
    assert json.loads((tmp_path / "metrics.json").read_text())["kept"] == "2"


def test_a_result_that_records_only_its_flags_is_not_reused(tmp_path):
    write_json(tmp_path / ".checkpoints" / "run.json", {"steps": 8})
    write_json(tmp_path / "metrics.json", {"reason": "It was chosen with the support set."})
    with pytest.raises(FileExistsError, match="--support_set again"):
        run_stub(tmp_path, may_reuse=True)
    write_json(tmp_path / "metrics.json", {"kept": "previous"})
    assert not run_stub(tmp_path, may_reuse=True)
    assert "previous" in (tmp_path / "backup-1" / "metrics.json").read_text()
