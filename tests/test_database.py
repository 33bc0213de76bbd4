import sqlite3
from contextlib import closing

import pytest

from threadline.core.errors import ThreadlineError
from threadline.store.schema import migrations, open_database

NOW = migrations()
ADD = "CREATE TABLE later (x INTEGER) STRICT;"


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "threadline.db"
    with closing(open_database(path, NOW)) as db:
        db.execute("INSERT INTO agents (name, profile) VALUES ('api', '{}')")
    return path


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def test_every_commit_is_synced(path):
    with closing(open_database(path, NOW)) as db:
        assert db.execute("PRAGMA synchronous").fetchone()[0] == 2  # FULL


def test_an_upgrade_keeps_the_data_and_leaves_a_backup(path):
    before = contents(path)
    path.with_name(f"backup-v{len(NOW)}.db").write_text("An earlier one, since damaged.")
    with closing(open_database(path, [*NOW, ADD])) as db:
        assert db.execute("SELECT name FROM agents").fetchone()[0] == "api"
        assert db.execute("SELECT count(*) FROM later").fetchone()[0] == 0
    assert contents(path)[0] == len(NOW) + 1
    assert contents(path.with_name(f"backup-v{len(NOW)}.db")) == before


@pytest.mark.parametrize("version", range(1, len(NOW)))
def test_every_earlier_schema_upgrades_to_the_present_one(tmp_path, path, version):
    with closing(open_database(old := tmp_path / "old.db", NOW[:version])) as db:
        db.execute("INSERT INTO agents (name, profile) VALUES ('api', '{}')")
    open_database(old, NOW).close()
    assert contents(old) == contents(path)


def test_a_failed_upgrade_is_rolled_back_with_the_steps_before_it(path):
    before = contents(path)
    with pytest.raises(ThreadlineError, match="rolled back"):
        open_database(path, [*NOW, ADD, "DELETE FROM agents; SELECT nonsense;"])
    assert contents(path) == before


def test_a_newer_database_is_refused_and_left_alone(path):
    open_database(path, [*NOW, ADD]).close()
    before = path.read_bytes()
    with pytest.raises(ThreadlineError, match="Upgrade Threadline"):
        open_database(path, NOW)
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", ["header", "middle", "cut", "empty"])
def test_a_damaged_database_is_refused_and_left_as_it_is(path, damage):
    data = path.read_bytes()
    damaged = {
        "header": b"not a database!!" + data[16:],
        "middle": data[:8192] + b"\xff" * 20_000 + data[28_192:],
        "cut": data[:10_000],
        "empty": b"",
    }[damage]
    path.write_bytes(damaged)
    with pytest.raises(ThreadlineError) as refused:
        open_database(path, NOW)
    assert refused.value.code == "database_damaged"
    assert path.read_bytes() == damaged


def test_a_log_without_its_database_is_not_started_over(tmp_path):
    (tmp_path / "threadline.db-wal").write_bytes(b"messages")
    with pytest.raises(ThreadlineError, match="damaged"):
        open_database(tmp_path / "threadline.db", NOW)
    assert [file.name for file in tmp_path.iterdir()] == ["threadline.db-wal"]
