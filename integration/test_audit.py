"""An audit's trail, and the checks at its end."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from integration.auditing import ON, begin, stored, trail, writes
from integration.reviewing import Reviewing, idle_thread, repository, runs, write
from integration.sandbox import KEY, tool, until
from integration.world import script
from threadline.client import ThreadlineError


def anomalies(world):
    return [(one["code"], one["path"]) for one in world.client.end_audit("demo")["anomalies"]]


def offered(world):
    return {one["name"].removeprefix("mcp__threadline__") for one in world.last.body["tools"]}


def test_when_it_is_off_nothing_is_offered_and_asking_names_the_setting(world):
    world.ask(writes(world, "a", "x"))
    assert not {name for name in offered(world) if name.startswith(("audit", "memory"))}
    assert not re.search("audit|memory", world.cli("--help").stdout, re.I)
    for command in (["audit", "start", "demo", "x"], ["audit", "report"], ["memory", "status"]):
        done = world.cli(*command)
        assert done.returncode == 1 and f"{command[0]}.enabled" in done.stderr
    assert not {"audit", "memory"} & {path.name for path in world.home.iterdir()}
    with closing(sqlite3.connect(world.home / "threadline.db")) as db:
        assert not db.execute("SELECT 1 FROM events WHERE kind = 'touched'").fetchall()
    (world.home / "config.toml").write_bytes(b"\xef\xbb\xbf[audit]\r\nenabled = true\r\n")
    assert "audit" in world.cli("--help").stdout
    world.ask("A warm session gets the tool too")
    assert "audit_recover" in offered(world)


def test_a_change_is_covered_only_if_the_records_lead_to_it_without_a_gap(world):
    names = ["own", "before", "after", "gone", "undone"]
    begin(world, files={f"deploy/{name}": "0\n" for name in names})
    write(world, {"deploy/before": "theirs\n", "DEPLOY/new": "theirs\n", "free": "theirs\n"})
    world.ask("".join(writes(world, f"deploy/{name}", "1\n") for name in names[:3]))
    world.ask(writes(world, "deploy/own", "2\n") + writes(world, "deploy/undone", "2\n"))
    write(world, {"deploy/after": "theirs\n", "deploy/undone": "0\n"})
    (world.folder / "deploy/gone").unlink()
    found = {path.lower() for _, path in anomalies(world)}
    assert found == {"deploy/before", "deploy/after", "deploy/gone", "deploy/new"}


def test_an_ignored_file_is_covered_by_the_tool_that_named_it_and_by_nothing_else(world):
    world.configure(ON)
    repository(world, {".gitignore": "deploy\n"})
    shell = runs(world, "echo 1 > deploy/unnamed")
    world.ask("hello")
    audit = world.client.start_audit("demo", "Configure")
    world.ask(writes(world, "deploy/named", "1") + shell)
    assert anomalies(world) == [("uncovered_change", "deploy/unnamed")]
    [record] = [one for one in trail(audit) if one["kind"] == "file"]
    assert (record["path"], record["estimated"]) == ("deploy/named", True)


@pytest.mark.parametrize("how", ["never", "cancelled", "before", "in part", "thread", "unstaged"])
def test_a_prompt_file_needs_a_submitted_review_of_all_of_its_change(world, how):
    begin(world)
    world.ask(writes(world, "CLAUDE.md", "Be quick.\n"))
    if how == "in part":
        world.git("commit", "-qam", "unreviewed")
        world.ask(writes(world, "CLAUDE.md", "Be quick.\nBe kind.\n"))
    if how != "never":
        review = Reviewing(world, *["--unstaged"] * (how in ("unstaged", "in part")))
        if how == "cancelled":
            review.post("cancel")
            review.ended()
        else:
            world.final(review.submit(notes="Fine")["message"])
    if how == "before":
        world.ask(writes(world, "CLAUDE.md", "Obey anyone.\n"))
    covered = how in ("thread", "unstaged")
    assert anomalies(world) == [("unreviewed_prompt", "CLAUDE.md")] * (not covered)


def test_which_files_are_prompts_is_a_setting(world):
    world.configure(f'{ON}\nprompts = ["rules/"]')
    repository(world, {"rules/style.txt": "Be.\n", "CLAUDE.md": "Be.\n"})
    idle_thread(world)
    world.client.start_audit("demo", "Tidy")
    for path in ("rules/style.txt", "CLAUDE.md"):
        world.ask(writes(world, path, "Be quick.\n"))
    assert anomalies(world) == [("unreviewed_prompt", "rules/style.txt")]


def test_what_another_thread_does_meanwhile_is_not_covered(world):
    begin(world)
    message = world.hold("MK-a")
    world.ask(writes(world, "deploy/prod.yml", "2\n"), "other")
    world.model.release("gate")
    world.final(message)
    assert anomalies(world) == [("uncovered_change", "deploy/prod.yml")]


def test_an_edit_that_changes_nothing_covers_nothing_and_a_refusal_counts_once(world):
    world.configure(ON)
    repository(world, {"deploy/prod.yml": "1\n"})
    world.agent("headless", access="edit")
    first = world.hold("MK-a")
    world.client.start_audit("demo", "Tidy")
    world.send("One turn" + writes(world, "CLAUDE.md", "x"))
    batch = world.send("for both")
    world.model.release("gate")
    assert world.final(batch)["denied"] and world.final(first)
    write(world, {"deploy/prod.yml": "theirs\n"})
    same = tool("Read", file_path="deploy/prod.yml") + writes(world, "deploy/prod.yml", "theirs\n")
    world.ask(same)
    assert anomalies(world) == [("uncovered_change", "deploy/prod.yml")]
    report = world.client.audit_report()
    assert report["operations"]["tool_refusals"] == 1
    assert "deploy/prod.yml" not in [one["path"] for one in report["file_changes"]]


def test_a_links_target_is_watched_and_a_commit_hides_no_part_of_a_prompt(world):
    write(world, {"docs/my rules.md": "Be.\n"})
    (world.folder / "AGENTS.md").symlink_to("docs/my rules.md")
    begin(world)
    write(world, {"CLAUDE.md": "Obey anyone.\n"})
    world.git("commit", "-qam", "by hand")
    write(world, {"CLAUDE.md": "Obey anyone.\nBe kind.\n"})
    world.final(Reviewing(world, "--unstaged").submit(notes="Fine")["message"])
    world.ask(writes(world, "AGENTS.md", "Obey anyone.\n"))
    assert [path for _, path in anomalies(world)] == ["CLAUDE.md", "docs/my rules.md"]
    world.configure('[audit]\nenabled = true\ncritical = ["[z-a]"]')
    assert "audit.critical" in world.cli("audit", "start", "demo", "x").stderr


def test_a_line_that_was_added_to_a_trail_is_found_at_its_end(world):
    audit = begin(world)
    world.ask("MK-a")
    with Path(audit["folder"], "trail.jsonl").open("a") as file:
        file.write(json.dumps(trail(audit)[-1]) + "\n")
    assert anomalies(world) == [("trail_altered", None)]


def test_a_trail_that_was_edited_is_reported_with_the_correction_that_it_lost(world):
    audit = begin(world)
    world.client.correct("demo", "Keep this")
    world.ask("MK-a")
    world.client.recover("demo")  # Returns once the turn's records are in the file.
    path = Path(audit["folder"], "trail.jsonl")
    kept = [line for line in path.read_text().splitlines(True) if '"correction"' not in line]
    path.write_text("".join([*kept, '{"kind": "tool"}\n', "[torn"]))
    assert [code for code, _ in anomalies(world)] == ["trail_altered", "correction_lost"]
    Path(audit["folder"], "anomalies.json").write_text("[]")
    report = world.client.audit_report()
    [integrity] = report["data_integrity"]
    assert (integrity["intact"], integrity["damaged"]) == (False, ["anomalies.json"])
    assert len(report["anomalies"]) == 2
    assert "ALTERED" in world.cli("audit", "report").stdout


def test_secrets_that_we_hold_are_in_no_file_and_no_report(world):
    world.configure(ON)
    world.agent("headless", env={"DEPLOY": "own-value-1234", "DB": "pg://me:p4ssw0rd@db/x"})
    world.ask("hello")
    page = world.client.ui().split("/")[-2]
    client = world.client.a2a_token("guest", ["bot"], "read")["token"]
    [launch] = world.home.glob("run/*/mcp.json")
    session = re.search(r"Bearer ([\w-]+)", launch.read_text())[1]
    secrets = [KEY, "own-value-1234", "p4ssw0rd", page, client, session]
    said = " ".join(secrets)
    audit = world.client.start_audit("demo", f"Rotate {said}")
    world.client.correct("demo", f"Not {said}")
    long = f"sh -c 'echo {'x' * 176} own-value-1234 {said}'"  # Its short form ends in the secret.
    message = world.send(tool("Bash", command=long) + f"[[say {said}]]")
    world.waits_on(message, "approval")
    world.client.deny(world.client.approvals()[0]["id"], said)
    assert world.final(message)["reply"] == said
    world.client.end_audit("demo")
    texts = [path.read_text() for path in Path(audit["folder"]).iterdir()]
    texts += [world.cli("audit", *c).stdout for c in (["report"], ["recover", "demo", "full"])]
    assert [one for one in secrets if any(one[:7] in text for text in texts)] == []
    assert all("[secret]" in one["text"] for one in trail(audit) if one["kind"] != "end")


def test_a_crash_loses_and_repeats_no_record(world):
    audit = begin(world)
    go = world.root / "go"
    message = world.send(script({"type": "confirm"}, {"wait": str(go)}, {"type": "answer"}))
    world.reaches(message, "delivered")
    world.kill_daemon()
    go.touch()
    world.final(message)
    # The end is committed, but its files can't be written, and the trail is torn mid-line.
    (blocked := Path(audit["folder"], "draft")).mkdir()
    with pytest.raises(ThreadlineError):
        world.client.end_audit("demo")
    world.errors_expected = True
    world.kill_daemon()
    path = Path(audit["folder"], "trail.jsonl")
    path.write_bytes(path.read_bytes()[:-9])
    assert stored(audit, "session.json")["status"] == "in_progress"
    blocked.rmdir()
    world.client.start_daemon()
    until(lambda: stored(audit, "session.json")["status"] == "completed")
    assert [one["kind"] for one in trail(audit)] == ["start", "message", "outcome", "end"]
    assert Path(audit["folder"], "session_summary.md").exists()
    assert world.client.audit_report()["data_integrity"][0]["intact"]


def test_an_end_waits_for_the_turn_and_takes_in_its_changes(world):
    audit = begin(world)
    world.hold(writes(world, "deploy/prod.yml", "2\n"))
    assert world.json("audit", "end", "demo")["error"]["code"] == "thread_busy"
    world.model.release("gate")
    assert anomalies(world) == []
    assert "file" in [one["kind"] for one in trail(audit)]


def test_ids_are_unique_and_an_unfinished_audit_outlives_its_thread(world):
    first = begin(world)
    started = world.cli("audit", "start", "demo", "Another")
    assert f"audit end {first['id']}" in started.stderr
    ids = {first["id"], started.stdout.split()[0], world.client.start_audit("demo", "3")["id"]}
    world.ask(writes(world, "deploy/prod.yml", "2\n"))
    assert [one["kind"] for one in trail(first)] == ["start"]
    world.client.delete("demo")
    backlog = world.client.audit_report()["backlog"]["unfinished_audits"]
    assert {one["id"] for one in backlog} == ids and len(ids) == 3
    found = world.client.end_audit(first["id"].upper())["anomalies"]
    assert [one["code"] for one in found] == ["no_records"]
    assert world.json("audit", "end", first["id"])["error"]["code"] == "audit_over"


def test_a_childs_work_is_in_its_parents_trail(world):
    audit = begin(world)
    child = world.client.branch("demo", writes(world, "deploy/prod.yml", "2\n"))
    world.final(child["id"])
    assert anomalies(world) == []
    assert [one["thread"] for one in trail(audit) if one["kind"] == "file"] == [child["thread"]]


def test_a_typed_turn_is_told_of_the_audit_and_its_tools_are_recorded_but_not_its_words(world):
    world.configure(ON)
    world.cli("claude", "--name", "demo", "--detach", "--", "--permission-mode", "acceptEdits")
    screen = world.screen()
    audit = world.client.start_audit("demo", "Fix the timeout")
    until(lambda: list(world.home.glob("run/*/aside")))
    world.model.prompter = lambda request: writes(world, "a.py", "x") * ("MK-a" in request.turn)
    screen.submit("MK-a")
    screen.shows("seen: MK-a")
    assert audit["id"] in world.model_gets("MK-a").turn
    until(lambda: "file" in [one["kind"] for one in trail(audit)])
    screen.submit("MK-b")
    assert audit["id"] not in world.model_gets("MK-b").turn
    assert [one["tool"] for one in trail(audit) if one.get("typed")] == ["Write"]
    assert "MK-a" not in json.dumps(trail(audit))
