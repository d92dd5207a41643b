import shutil
import sqlite3
from contextlib import closing

import pytest
import torch

import timm_sebow
from timm_sebow.errors import InputError
from timm_sebow.looks import pool
from timm_sebow.looks.cache import open_cache

LOOK = "test_resnet.r160_in1k@32"


def test_damaged_rows_are_looked_at_again(mothers, make_classes, tmp_path):
    data = make_classes(tmp_path / "data", {"red": 6, "green": 6})
    first = timm_sebow.fit(data, looks=LOOK, output=tmp_path / "first")
    damaged = shutil.copytree(first.folder, tmp_path / "damaged")
    with closing(sqlite3.connect(damaged / "features.sqlite")) as connection, connection:
        for place, content in enumerate(["randomblob(length(content))", "substr(content, 1, 7)", "NULL", "'text'"]):
            connection.execute(f"UPDATE readings SET content = {content} WHERE rowid % 6 = {place}")
    second = timm_sebow.fit(data, looks=LOOK, reuse=damaged)
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), atol=0.02, rtol=0.02)


def test_a_cache_of_format_1_can_be_reused_and_stays_as_it_is(mothers, make_classes, tmp_path):
    (tmp_path / "old").mkdir()
    path = tmp_path / "old" / "features.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE features (look TEXT, image BLOB, features BLOB, PRIMARY KEY (look, image))")
        connection.execute("INSERT INTO features VALUES ('prints', x'00', x'0000803f')")
        connection.execute("PRAGMA user_version = 1")
    content = path.read_bytes()
    result = timm_sebow.fit(make_classes(tmp_path / "data", {"red": 6, "green": 6}), looks=LOOK, reuse=path.parent)
    assert result.metrics["final"]["accuracy_single_path"] == 1 and path.read_bytes() == content


def test_a_file_that_changes_during_a_run_is_not_cached_under_its_old_digest(
    mothers, make_classes, tmp_path, monkeypatch
):
    data = make_classes(tmp_path / "data", {"red": 6, "green": 6})
    fill_scan = pool.fill_scan

    def scan_and_change(*arguments):
        fill_scan(*arguments)
        shutil.copy(data / "green" / "0.png", data / "red" / "0.png")

    monkeypatch.setattr(pool, "fill_scan", scan_and_change)
    with pytest.raises(InputError, match=r"0\.png \(it has changed since the run began"):
        timm_sebow.fit(data, looks=LOOK, output=tmp_path / "run")


def test_a_full_disk_names_the_cache_that_is_on_it(tmp_path):
    named = pytest.raises(OSError, match=r"features\.sqlite: database or disk is full")
    with named, open_cache(tmp_path / "features.sqlite") as own, open_cache(None):
        own.connection.execute("PRAGMA max_page_count = 4")
        own.put("look", [b"image"], torch.zeros(1, 100_000))
