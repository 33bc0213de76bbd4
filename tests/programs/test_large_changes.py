"""A turn that changes many files is stored in segments, and later turns cost what they change."""

import asyncio
import random
from contextlib import closing
from unittest import mock

import pytest

from integration.sandbox import tool
from tests.counting import calls_of, database_traffic, pauses
from tests.programs.test_landing_kills import project, sh  # noqa: F401 - a fixture
from tests.rows import add_thread
from threadline.api import views
from threadline.changes import git, undo
from threadline.changes.diffs import render
from threadline.changes.snapshots import Snapshots
from threadline.changes.state import StateFolders
from threadline.core import outlines
from threadline.core.changes import Diff, DiffSegment, FileChange, joined, summarise
from threadline.core.config import Changes
from threadline.features.audit import trail
from threadline.features.audit.feature import AuditFeature
from threadline.features.review.store import ReviewStore
from threadline.home import Home
from threadline.store.changes import ChangeStore
from threadline.store.database import Database
from threadline.store.schema import migrations
from threadline.store.store import Store
from threadline.web.review_page import page_values
from threadline.web.templating import render_paced
from threadline_cli.views import print_changes

MANY = "mkdir many; for n in $(seq 1000); do echo $n > many/$n; done"
TURNS = (None, "u-1")
FEW = MANY.replace("1000", "200")


@pytest.fixture(autouse=True)
def tracked(world, project):  # noqa: F811
    world.configure("[changes]\nenabled = true")
    sh(world, "git commit -qam second")


def begin(world, command):
    """Starts a turn, and runs the command once the turn's first snapshot has been taken."""
    gate = f"gate{len(world.model.requests)}"
    message = world.send(f"{tool('Write', file_path='../aside', content='')} [[hold {gate}]]")
    thread = world.client.receipt(message)["thread"]
    world.until(lambda: (span := world.stored.states.work(thread).span) and span.settled)
    sh(world, command)
    return lambda: world.model.release(gate) or world.final(message)


def turn(world, command):
    return begin(world, command)()


def test_a_summary_lists_the_first_files_and_diff_lists_them_all(world):
    receipt = turn(world, MANY)
    paths = sorted(f"many/{number}" for number in range(1, 1001))
    for changes in (receipt["changes"], world.client.show("demo")["changes"]):
        assert [file["path"] for file in changes["diffs"]] == paths[:300]
        assert (changes["total_files"], changes["additions"]) == (1000, 1000)
        assert changes["omitted_files"] == 700
    for whole in (world.client.diff("demo"), world.client.diff("demo", message=receipt["id"])):
        assert [file["path"] for file in whole["diffs"]] == paths and "omitted_files" not in whole
    segments = list(world.stored.changes.segments(receipt["thread"], receipt["turn"], patches=True))
    [for_a_peer] = joined(segments)
    assert for_a_peer.patch == world.client.patch("demo")[0] and len(segments) == 10
    assert world.client.undo("demo")["changes"]["omitted_files"] == 700
    assert world.client.diff("demo")["diffs"] == [] and not (world.folder / "many").exists()


def test_a_large_diff_is_written_ahead_and_counts_only_once_it_is_saved(tmp_path):
    def segments(name):
        files = (FileChange(path=f"{name}{n}", status="added", additions=1) for n in range(20))
        return [DiffSegment(turn=turn, diff=Diff(files=[one])) for one in files for turn in TURNS]

    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        changes = (store := Store(db)).changes
        add_thread(store, "t")
        asyncio.run(changes.prepare("t", segments("before a crash")))
        prepared = asyncio.run(changes.prepare("t", segments("f")))
        assert db.value("SELECT count(*) FROM changes") == 40
        assert changes.last_turn("t") is None and not changes.has("t", "u-1")
        assert [*changes.segments("t", None)] == [] == changes.summary("t", None)[1]
        changes.save("t", prepared)
        for turn in TURNS:
            saved = [one.diff.files[0].path for one in changes.segments("t", turn)]
            assert saved == [f"f{n}" for n in range(20)]
        assert store.threads.get("t").changes.additions == 20


def test_an_edit_after_a_large_turn_is_netted_without_reading_or_writing_the_rest(world):
    thread = turn(world, MANY)["thread"]
    whole = world.db.value("SELECT sum(length(diff) + length(patch)) FROM changes") / 2
    end = begin(world, "echo edited > many/555")
    with database_traffic(world) as traffic:
        assert "omitted_files" not in end()["changes"]
    assert traffic.size < whole / 2
    assert world.stored.threads.get(thread).changes.model_dump(exclude_defaults=True) == {
        "total_files": 1000,
        "additions": 1000,
    }


def test_segments_add_up_to_what_git_finds(world, monkeypatch):
    monkeypatch.setattr(outlines, "SEGMENT_FILES", 3)
    monkeypatch.setattr("threadline.store.changes.MAX_SUMMARISED", 5)
    sh(world, "for n in $(seq 12); do seq ${n}00 ${n}20 > f$n; done; git add .; git commit -qm f")
    dice = random.Random(1)
    for number in range(5):
        names = dice.sample(sorted(path.name for path in world.folder.glob("f*")), 5)
        ways = ["echo x >> {}", "rm {}", f"mv {{0}} f{number}{{0}}", f"echo {{0}} > {{0}}-{number}"]
        end = begin(world, "; ".join(dice.choice(ways).format(name) for name in names))
        so_far = world.client.diff("demo")
        end()
        patch, whole = world.client.patch("demo")
        assert so_far["diffs"] == whole["diffs"]
        (world.root / "patch").write_bytes(patch)
        scratch = "export GIT_INDEX_FILE=../index; git read-tree HEAD"
        applied = sh(world, f"{scratch}; git apply --cached ../patch; git write-tree")
        assert applied == sh(world, f"{scratch}; git add -A; git write-tree")
        rows = sh(world, f"git diff --numstat -M HEAD {applied}").splitlines()
        shown = world.client.show("demo")["changes"]
        assert shown["total_files"] == whole["total_files"] == len(rows)
        assert shown["additions"] == sum(int(row.split()[0]) for row in rows)
        assert [{**row, "patch": 0} for row in whole["diffs"][:5]] == [
            {**row, "patch": 0} for row in shown["diffs"]
        ]


def test_other_work_goes_on_while_many_files_are_compared_and_taken_back(world):
    async def run():
        snapshots = Snapshots(world.home, str(world.folder))
        before = await snapshots.take(Changes())
        sh(world, FEW)
        ends = await snapshots.between(before, await snapshots.take(Changes()))
        with pauses() as paused:
            await render(snapshots, ends)
        assert paused.call_count > 200
        with pauses() as paused:
            await undo.apply(snapshots, await undo.plan(snapshots, [ends]), 0)
        assert paused.call_count > 1500

    asyncio.run(run())


def test_an_audit_records_many_files_in_slices_and_loses_no_correction_meanwhile(world):
    world.configure("[changes]\nenabled = true\n[audit]\nenabled = true")
    world.ask("hello")
    audit = world.client.start_audit("demo", "Add files")["id"]
    end = begin(world, FEW)
    [audits] = [one._audits for one in world.app._features if isinstance(one, AuditFeature)]
    line, pauses_before = trail.next_line, []

    def next_line(given, record, at):
        if record["kind"] == "file" and len(pauses_before) < 200:
            pauses_before.append(paused.call_count)
            if len(pauses_before) == 199:
                world.loop.call_soon(audits.correct, audit, "Not so many", "key")
        return line(given, record, at)

    with pauses() as paused, mock.patch.object(trail, "next_line", next_line):
        end()
    assert len(set(pauses_before)) == 200
    found = trail.read(Home(world.home), audits.find(audit))
    kinds = [record["kind"] for record in found.records]
    assert found.intact and (kinds.count("file"), kinds.count("correction")) == (200, 1)


def test_a_review_page_reads_its_files_once_and_is_rendered_in_slices(world):
    turn(world, FEW)
    started, store = world.client.review("demo")["id"], ReviewStore(world.db)
    world.until(lambda: store.review(started).state == "open")
    with calls_of(ReviewStore, "files") as listed:
        gathering = page_values(store, store.review(started), recent=False)
        values = world.loop.run_until_complete(gathering)
    with pauses() as paused:
        rendering = render_paced("review.html", root="/ui/x", time_limit=60, **values)
        assert world.loop.run_until_complete(rendering).count('href="#file-') == 200
    assert listed.call_count == 1 and paused.call_count > 400


def test_a_snapshot_of_an_unchanged_repository_runs_git_twice_and_misses_no_setting(world):
    async def run():
        snapshots = Snapshots(world.home, str(world.folder))
        first = await snapshots.take(Changes())
        with calls_of(git, "_start") as started:
            assert (await snapshots.take(Changes())).tree == first.tree
        assert started.call_count == 2
        sh(world, "mkdir state; echo secret > state/token")
        state = StateFolders(folders=frozenset([f"{world.folder}/state"]))
        assert (await snapshots.take(Changes(), lambda: state)).tree == first.tree
        sh(world, "echo '[core] fileMode = false' >> .git/config; chmod +x a")
        assert (await snapshots.take(Changes())).tree == first.tree

    asyncio.run(run())


def test_changes_that_were_stored_without_outlines_have_their_summary(tmp_path, monkeypatch):
    added = FileChange(path="é", status="added", additions=3)
    moved = FileChange(path="b", old_path="é", status="renamed", deletions=1)
    diffs = [
        Diff(files=[added], ends={"%C3%A9": (None, "100644 1")}, overlap=True),
        Diff(files=[moved], estimated=True, beyond_ends=True),
        Diff(),
    ]
    monkeypatch.setattr("threadline.store.database.migrations", lambda: migrations()[:11])
    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        add_thread(Store(db), "t")
        for diff in diffs:
            db.run("INSERT INTO changes VALUES (NULL, 't', NULL, ?, x'')", diff.model_dump_json())
    monkeypatch.undo()
    with closing(Database(tmp_path / "db", lambda: 0)) as db:
        stored = Store(db).changes
        assert [*stored.outlines("t", None).values()] == [*map(outlines.Outline.of, diffs)]
        assert views.changes(*stored.summary("t", None)) == views.changes(*summarise(diffs))


def test_a_turn_that_many_messages_share_is_summarised_once(world):
    world.hold("First")
    batch = [world.send(f"MK-{number}") for number in range(10)]
    world.model.release("gate")
    world.final(batch[-1])
    with calls_of(ChangeStore, "summary") as summarised:
        world.client.show("demo")
    assert summarised.call_count == 3  # Two turns, and the thread.


def test_a_shortened_list_ends_with_the_way_to_the_rest(capsys):
    files = [FileChange(path=str(number), status="added") for number in range(1500)]
    print_changes(views.changes(*summarise([Diff(files=files)])), "threadline diff demo")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 303 and lines[-1].startswith("1,500 files")
    assert lines[-2] == "… and 1,200 more. List them all with: threadline diff demo"


def test_state_stays_out_of_later_snapshots_though_nothing_had_changed_when_it_was_named(world):
    async def changed():
        snapshots = Snapshots(world.home, str(world.folder))
        before = await snapshots.take(Changes())
        state = StateFolders(folders=frozenset([f"{world.folder}/state"]))
        await snapshots.take(Changes(), lambda: state)
        sh(world, "mkdir state; echo secret > state/token")
        return await snapshots.between(before, await snapshots.take(Changes()))

    assert asyncio.run(changed()) == {}


def test_a_file_that_is_renamed_onto_a_deleted_one_has_the_counts_of_both():
    edited = FileChange(path="p", status="modified", additions=1)
    deleted = FileChange(path="q", status="deleted", deletions=31)
    renamed = FileChange(path="q", old_path="p", status="renamed")
    totals, _ = summarise([Diff(files=[edited, deleted]), Diff(files=[renamed])])
    assert (totals.total_files, totals.additions, totals.deletions) == (1, 1, 31)
