import contextlib
import os
import shutil
import sqlite3
import stat
import warnings
from pathlib import Path

import numpy as np
import pytest

from keras_fact.adaptation.features import cache as feature_cache
from keras_fact.adaptation.features.cache import FeatureCache

KEYS = [bytes([index]) for index in range(12)]
# Rows of 8 KB take pages of their own, whose contents SQLite does not check.
FEATURES = np.random.default_rng(0).random((12, 2048), "float32")


@pytest.fixture
def path():
    return Path(os.environ["KERAS_FACT_CACHE"], "features.sqlite")


def create_cache(backbone_key=b"backbone", probe_value=1.0):
    return FeatureCache(backbone_key, np.full(4, probe_value))


def count_hits(cache):
    """Return the number of stored rows, and assert that each of them is correct."""
    hits = [(x, y) for x, y in zip(cache.load(KEYS), FEATURES, strict=True) if x is not None]
    assert all(np.array_equal(actual, expected) for actual, expected in hits)
    return len(hits)


def test_rows_belong_to_one_backbone_key_and_its_probe_features():
    create_cache().store(KEYS, FEATURES)
    assert count_hits(create_cache(probe_value=1 + 1e-6)) == 12
    assert count_hits(create_cache(b"other")) == 0
    assert count_hits(create_cache(probe_value=1.01)) == 0


@pytest.mark.parametrize("fill_byte", [b"\0", b"\xe9"])
@pytest.mark.parametrize(("offset", "length"), [(0, 4096), (3950, 40)])
def test_a_corrupt_page_gives_misses_and_the_cache_recovers(path, fill_byte, offset, length):
    create_cache().store(KEYS[:3], FEATURES[:3])
    original = path.read_bytes()
    for start in range(offset, len(original), 4096):
        path.write_bytes(original[:start] + fill_byte * length + original[start + length :])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Replacing the corrupt feature cache")
            cache = create_cache()
            assert count_hits(cache) <= 3
            cache.store(KEYS, FEATURES)
            assert count_hits(cache) == 12
            create_cache().store(KEYS, FEATURES)
        assert count_hits(create_cache()) == 12


@pytest.mark.parametrize("delete", [Path.unlink, lambda path: shutil.rmtree(path.parent)])
def test_a_cache_that_is_deleted_during_a_run_is_recreated_as_private(path, delete):
    cache = create_cache()
    cache.store(KEYS, FEATURES)
    delete(path)
    assert count_hits(cache) == 0
    cache.store(KEYS, FEATURES)
    assert count_hits(create_cache()) == 12
    assert [stat.S_IMODE(x.stat().st_mode) for x in (path, path.parent)] == [0o600, 0o700]


def test_a_file_that_others_can_read_becomes_private(path):
    path.touch()
    path.chmod(0o644)
    create_cache()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_rows_stay_in_memory_if_the_directory_cannot_be_created(path, monkeypatch):
    path.write_text("a file")
    monkeypatch.setenv("KERAS_FACT_CACHE", str(path / "cache"))
    with pytest.warns(UserWarning, match="for this run only.*KERAS_FACT_CACHE"):
        cache = create_cache()
    cache.store(KEYS, FEATURES)
    assert count_hits(cache) == 12


def test_a_full_cache_evicts_the_oldest_rows(path, monkeypatch):
    monkeypatch.setattr(feature_cache, "_MAX_BYTES", 64_000)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE features AS SELECT zeroblob(40000) AS value")
    cache = create_cache()
    for key, row in zip(KEYS, FEATURES, strict=True):
        cache.store([key], row[None])
    is_stored = [row is not None for row in cache.load(KEYS)]
    assert is_stored == sorted(is_stored)
    assert 4 <= count_hits(cache) <= 7
    assert path.stat().st_size < 64_000 + 2 * FEATURES[0].nbytes
