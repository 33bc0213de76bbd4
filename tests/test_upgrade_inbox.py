"""What was open or spent before the inbox and `usage` existed shows in them after the upgrade."""

import json
from contextlib import closing
from types import SimpleNamespace

from tests.rows import add_thread, message
from threadline.core.changes import Totals
from threadline.core.models import Cost, Reason, Remote, Worktree
from threadline.store import inbox_count
from threadline.store.database import Database
from threadline.store.schema import migrations
from threadline.store.store import Store

NEW_COLUMNS = {"after", "due_at", "deferred", "approval"}


def old_home(path, monkeypatch):
    monkeypatch.setattr("threadline.store.database.migrations", lambda: migrations()[:9])
    with closing(Database(path, lambda: 0)) as db:
        store, error = Store(db), Reason(code="api_error", message="No.")
        tree = Worktree(source="/", path="/w", branch="b", base="c")
        add_thread(store, "work", worktree=tree, changes=Totals(total_files=1))
        add_thread(store, "remote", location=Remote(via="a2a", peer="p", agent=""))
        for name in ("failed", "read", "asked", "paused"):
            add_thread(store, name, agent="api")
        for thread, fields in {
            "failed": {"state": "failed", "error": error, "unread": True},
            "read": {"state": "failed", "error": error},
            "asked": {"state": "answered", "reply": "Which?", "needs_input": True, "unread": True},
            "remote": {"state": "answered"},
        }.items():
            row = message(id=f"m-{thread}", thread=thread, cost=Cost(usd=1), **fields)
            old = {name: value for name, value in row if name not in NEW_COLUMNS}
            db.insert("messages", SimpleNamespace(**old))
        work = json.dumps({"waiting_on": {"code": "cost_limit", "message": "Spent."}})
        db.run("UPDATE resume_entries SET live = true, work = ? WHERE thread = 'paused'", work)
    monkeypatch.undo()


def test_open_items_and_past_costs_are_carried_over(tmp_path, monkeypatch):
    old_home(path := tmp_path / "db", monkeypatch)
    assert inbox_count.count(str(path)) == 0
    with closing(Database(path, lambda: 0)) as db:
        store = Store(db)
        assert {(item.kind, item.remedy) for item in store.inbox.listed()} == {
            ("failed", "threadline retry m-failed"),
            ("question", "threadline send asked ANSWER"),
            ("limit", "threadline continue paused"),
            ("unmerged", "threadline merge work"),
        }
        assert store.charges.sums("agent", 0) == {"api": [Cost(usd=3)]}
    assert inbox_count.count(str(path)) == 4
