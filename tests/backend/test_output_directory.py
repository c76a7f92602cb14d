import shutil
from pathlib import Path

import pytest

from keras_fact.backend import write_atomically
from keras_fact.backend.output_directory import OutputDirectory


def write_files(path, contents, overwrite=True):
    with OutputDirectory(path).replace_files(contents, overwrite) as staging:
        for name, text in contents.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def read_files(path):
    files = (x.relative_to(path) for x in path.rglob("*") if x.is_file())
    return {str(x): (path / x).read_text() for x in files if not str(x).startswith(".")}


def test_overwrite_replaces_unedited_files_and_keeps_added_ones(tmp_path):
    write_files(tmp_path, {"a": "1", "nested/b": "1"})
    (tmp_path / "nested" / "notes").write_text("user")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_files(tmp_path, {"a": "2"}, overwrite=False)
    write_files(tmp_path, {"a": "2", "nested/b": "2"})
    assert read_files(tmp_path) == {"a": "2", "nested/b": "2", "nested/notes": "user"}


def test_an_edited_file_is_refused_before_any_other_is_replaced(tmp_path):
    write_files(tmp_path, {"a": "1", "b": "1"})
    (tmp_path / "b").write_text("3")
    with pytest.raises(FileExistsError, match="b was edited"):
        write_files(tmp_path, {"a": "2", "b": "2"})
    assert read_files(tmp_path) == {"a": "1", "b": "3"}


def test_files_without_a_checksum_or_edited_during_a_run_are_moved_to_backups(tmp_path):
    (tmp_path / "a").write_text("unknown")
    write_files(tmp_path, {"a": "1"})
    with OutputDirectory(tmp_path).replace_files(["a"], overwrite=True) as staging:
        (staging / "a").write_text("2")
        (tmp_path / "a").write_text("edited")
    assert read_files(tmp_path) == {"a": "2", "backup-1/a": "unknown", "backup-2/a": "edited"}


def test_a_failed_run_changes_nothing_and_releases_the_lock(tmp_path):
    write_files(tmp_path, {"a": "1"})
    directory = OutputDirectory(tmp_path)
    with pytest.raises(KeyboardInterrupt), directory.replace_files(["a"], True) as staging:
        (staging / "a").write_text("partial")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"a": "1"}
    write_files(tmp_path, {"a": "2"})
    assert read_files(tmp_path) == {"a": "2"}


def test_an_interrupted_publication_leaves_no_mixture_of_versions(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "1", "b": "1"})

    def move_once(source, destination):
        Path(source).rename(destination)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_once)
        write_files(tmp_path, {"a": "2", "b": "2"})
    assert list(read_files(tmp_path).values()) == ["2"]
    write_files(tmp_path, {"a": "3", "b": "3"})
    assert read_files(tmp_path) == {"a": "3", "b": "3"}


def test_the_lock_excludes_only_writers_of_the_same_output(tmp_path):
    with (
        OutputDirectory(tmp_path).acquire_lock(),
        OutputDirectory.from_file(tmp_path / "north.csv").acquire_lock(),
        OutputDirectory.from_file(tmp_path / "south.csv").acquire_lock(),
        pytest.raises(BlockingIOError, match="Another command"),
    ):
        write_files(tmp_path, {"a": "1"})
    assert read_files(tmp_path) == {}


def test_a_failed_atomic_write_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a") as path:
        path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
