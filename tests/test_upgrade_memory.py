"""What a released version captured on a worktree's branch can follow that branch's merge."""

import json
from contextlib import closing

from threadline.features.memory.store import MemoryStore
from threadline.store.database import Database
from threadline.store.schema import migrations, open_database


def test_the_latest_fact_at_each_path_is_kept_for_the_merge(tmp_path):
    captures = [
        ("threadline/t-1", "/src", "Old"),
        ("threadline/t-1", "/src", "New"),
        ("main", None, "Other"),
    ]
    with closing(open_database(tmp_path / "db", migrations()[:4])) as old:
        for branch, source, content in captures:
            site = json.dumps({"store": "s", "branch": branch, "folder": "/", "source": source})
            writes = json.dumps([{"path": "a.b", "content": content}])
            columns = "id, site, writes, token, state, asked_at, text"
            sql = f"INSERT INTO captures ({columns}) VALUES (?, ?, ?, '', 'done', 0, '')"
            old.execute(sql, [content, site, writes])
    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        store = MemoryStore(db)
        assert store.changes_on("s", "threadline/t-1") == {"a.b": "New"}
        assert store.changes_on("s", "main") == {}
