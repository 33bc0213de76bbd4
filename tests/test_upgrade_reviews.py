"""Reviews and findings that were stored without their files' text go on after the upgrade."""

import asyncio
import json
from contextlib import closing

import pytest

from tests.rows import add_thread
from threadline.core.changes import Diff, FileChange
from threadline.features.review import findings
from threadline.features.review.models import Place, Scope
from threadline.features.review.relocation import Relocator
from threadline.features.review.store import ReviewStore
from threadline.store.database import Database
from threadline.store.schema import migrations

PATCH = b"diff --git a/app b/app\n@@ -1,2 +1,2 @@\n def f():\n-    pass\n+    return x\n"
ANCHOR = {"line": 2, "text": ["    return x"], "before": ["def f():"], "after": [], "rival": 0}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("threadline.store.database.migrations", lambda: migrations()[:10])
    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        add_thread(ReviewStore(db), "t")
        diff = Diff(files=[FileChange(path="app", status="modified")]).model_dump_json()
        review = "'r', 't', NULL, '{}', 'open', NULL, ?, NULL, '', NULL, 0, 9"
        db.run(f"INSERT INTO reviews VALUES ({review})", diff)
        db.run("INSERT INTO review_patches VALUES ('r', 0, ?)", PATCH)
        for state, *rest in [
            ("open", 1, None, '{"file": 0, "start": 2, "end": 2}'),
            ("closed", 1, "anchor missing", None),
            ("draft", None, "file removed", None),
        ]:
            row = "?1, 't', 'r', ?2, ?1, ?3, 'app', 'new', ?5, ?4, 'bug', 'low', 'Why?'"
            db.run(f"INSERT INTO findings VALUES ({row})", state, *rest, json.dumps(ANCHOR))
    monkeypatch.undo()
    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        yield ReviewStore(db)


def test_an_open_review_keeps_its_patches_and_takes_findings(store):
    assert (store.file("r", 0).change.path, store.patch("r", 0)) == ("app", PATCH)
    assert store.finding("open").placed == [Place(file=0, start=2, end=2)]
    at = findings.Selection(file=0, side="new", start=2, end=2)
    made, _ = asyncio.run(findings.begin(store, store.review("r"), "f", at))
    assert (made.anchor.text, made.placed) == (["    return x"], store.finding("open").placed)


def test_findings_keep_their_reasons_and_a_closed_one_can_be_reopened(store):
    reasons = {one.state: findings.view(one)["reason"] for one in store.findings("t")}
    assert reasons == {"open": None, "closed": "anchor missing", "draft": "file removed"}
    reopened = findings.settle(store, "closed", resolved=False)
    assert (reopened.state, reopened.reason, reopened.undecided) == ("open", None, True)


@pytest.mark.parametrize(
    ("text", "change", "line"),
    [
        ("def f():\n    return x\n", None, 2),
        ("def g():\n    return x\n\ndef f():\n    return x\n", None, 5),
        ("def g():\n    return x\n\ndef f():\n    return x  # ok\n", "edited", 5),
        ("def g():\n    return x\n", "unknown", 2),
    ],
)
def test_a_finding_is_followed_by_the_lines_around_it(store, tmp_path, text, change, line):
    (tmp_path / "app").write_text(text)
    relocating = Relocator([], str(tmp_path)).relocate_all([store.finding("open")], Scope(), {}.get)
    [found] = asyncio.run(relocating)
    assert (found.state, found.change, (found.now or found).anchor.line) == ("open", change, line)
