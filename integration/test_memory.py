"""Memory, with the real memoir-mcp."""

import json
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

from integration.landing_kit import start, writes
from integration.relays import Relay, pair
from integration.reviewing import repository, write
from integration.sandbox import KEY, MEMOIR, call, hooks, until
from integration.world import script
from threadline.client import NotFoundError

PORT = {"path": "project.database.port", "content": "The database listens on 5544."}


def is_capture(request):
    return "long-term memory" in json.dumps(request.body.get("system"))


def captures(world):
    """The first request of each."""
    return [one for one in world.model.requests if is_capture(one) and not one.tool_results]


def turn_of(world, marker):
    return next(r for r in world.model.requests if marker in r.turn and not is_capture(r))


def remembers(**fact):
    return call("memory_remember", **fact)


def enable(world, settings="", capture=lambda request: remembers(**PORT), kind="command"):
    """The capturing model stores a fact if its turn has the word LEARN."""
    assert MEMOIR.exists(), "run: make .venv-memoir/installed"
    (world.bin / "memoir-mcp").symlink_to(MEMOIR)
    configure(world, settings)
    repository(world)
    world.agent(kind)
    world.model.prompter = lambda r: capture(r) if is_capture(r) and "LEARN" in r.turn else ""


def configure(world, settings):
    patience = "patience = 60\n" * ("patience" not in settings)
    world.configure(f"[memory]\nenabled = true\n{patience}{settings}")


def status(world, **where):
    return world.client.memory_status(folder=world.folder, **where)


def captured(world, count=1):
    """The latest capture, once that many have ended."""

    def ended():
        found = status(world)["captures"]
        return len(found) >= count and all(one["ended_at"] for one in found) and found[0]

    return until(ended, "the captures to end", pause=0.2)


def known(world, **where):
    return {
        one["path"]: one["content"] for one in world.client.recall(folder=world.folder, **where)
    }


def told(world, thread):
    """What a new thread's model is sent."""
    world.ask(f"MK-{thread}", thread)
    return turn_of(world, f"MK-{thread}").turn


def aside(world):
    """What a screen's next typed prompt will get."""
    with suppress(FileNotFoundError):
        return "".join(path.read_text() for path in world.home.glob("run/*/aside"))
    return ""


def memoirs(world):
    return world.running("--store")


def test_a_fact_reaches_the_next_thread_but_no_unrelated_branch_and_no_peer(world, bob):
    enable(world, "min_length = 50", kind="headless")
    world.claude_settings(hooks=hooks(Stop=f"echo ran >> {world.root}/hooked"))
    (world.claude_dir / "CLAUDE.md").write_text("PRIVATE instructions")
    world.git("branch", "older")
    world.ask("LEARN that our database listens on the port 5544")
    report = captured(world)
    assert (report["state"], report["writes"]) == ("done", [PORT])
    [request] = captures(world)
    names = {one["name"].removeprefix("mcp__threadline__") for one in request.body["tools"]}
    assert names - {"DeferredToolPlaceholder"} == {"memory_recall", "memory_get", "memory_remember"}
    assert "haiku" in request.body["model"] and "PRIVATE" not in json.dumps(request.body)
    assert (world.root / "hooked").read_text() == "ran\n", "for the turn, and not the capture"

    first = told(world, "next")
    assert PORT["content"] in first and "Memory: branch main, 1 fact" in first
    again = world.cli("send", "next", "MK-2", "--wait")
    assert "Memory: branch main, 1 fact" in world.last.turn and "5544" not in world.last.turn
    assert "Memory: branch main, 1 fact" in again.stderr
    assert "Memory: branch main, 1 fact" in world.cli("show", "next").stdout

    pair(world, bob, Relay(world).url, access="full")
    bob.ask("MK-bob wants the agent to LEARN something" + call("memory_recall"))
    assert "5544" not in json.dumps(world.last.body)
    assert "memory_" not in json.dumps(world.last.body["tools"])
    assert len(status(world)["captures"]) == 1
    configure(world, 'min_length = 50\npeers = ["Bob"]')
    bob.ask("MK-allowed, and long enough to be captured", "second")
    assert "5544" in turn_of(world, "MK-allowed").turn
    captured(world, 2)

    for thread, checkout in {"older": ["older"], "orphan": ["--orphan", "new"]}.items():
        world.git("checkout", "-q", *checkout)
        first = told(world, thread)
        assert "0 facts" in first and "5544" not in first
    assert len(memoirs(world)) == 1


def test_a_new_branch_starts_with_its_parents_facts_and_keeps_its_own(world):
    def learn(request):
        branch = request.turn.split("LEARN ")[1].split()[0]
        return remembers(path=f"notes.branch.{branch}", content=branch)

    def branches_known(*checkout):
        world.git("checkout", "-q", *checkout)
        return set(known(world).values())

    enable(world, capture=learn)
    world.ask("LEARN main as a fact")
    captured(world)
    world.git("checkout", "-qb", "fix")
    world.ask("LEARN fix as a fact")
    assert captured(world, 2)["branch"] == "fix"
    assert branches_known("-b", "stacked") == {"main", "fix"}
    assert branches_known("-b", "sibling", "main") == {"main"}
    assert branches_known("--detach") == {"main"}
    assert branches_known("main") == {"main"}
    world.git("branch", "-m", "fix", "renamed")
    assert branches_known("renamed") == {"main", "fix"}
    world.git("checkout", "-q", "main")
    assert branches_known("-b", "fix/login") == {"main"}, "a name that git couldn't hold beside fix"
    shutil.rmtree(status(world)["store"])
    assert branches_known("main") == set()


def test_a_branch_gets_the_facts_of_the_turn_that_made_it_and_of_no_later_one(world):
    def learn(request):
        word = "slow" if "LEARN slow" in request.turn else "later"
        return remembers(path=f"notes.turn.{word}", content=word)

    enable(world, capture=learn)
    world.git("branch", "-m", "master")  # Memoir's own first branch is main.
    began = time.time()
    slow = world.send(
        script({"wait": f"{world.root}/go"}, {"type": "answer", "text": "LEARN slow"})
    )
    until(lambda: world.client.receipt(slow)["state"] == "sent" and time.time() > began + 2)
    world.git("branch", "main")
    made = time.time()
    until(lambda: int(time.time()) > made)  # Git keeps whole seconds.
    world.ask("LEARN later as a fact", "other")
    captured(world)
    (world.root / "go").touch()
    captured(world, 2)
    world.git("checkout", "-q", "main")
    assert known(world) == {"notes.turn.slow": "slow"}


def test_a_turn_that_a_peers_answer_began_is_not_captured(world, bob):
    enable(world, kind="headless")
    pair(bob, world, Relay(bob).url, name="asker")
    world.default = "bot"
    world.ask(call("send", to="api@alice", text="[[say LEARN what I say]]") + "[[say Asked.]]")
    until(
        lambda: [one["state"] for one in world.client.show("demo")["messages"]][1:] == ["answered"]
    )
    captured(world)
    assert len(status(world)["captures"]) == 1


def test_a_switch_waits_for_a_capture_and_is_put_off_while_messages_flow(world):
    def learn(request):
        side = "tree" if "LEARN tree" in request.turn else "main"
        return f"[[hold {side}]]" + remembers(path="notes.side.name", content=side)

    enable(world, capture=learn)
    world.ask("LEARN main as a fact")
    until(lambda: captures(world))
    configure(world, "patience = 0.2")
    sent = world.client.send("bot", "LEARN tree as a fact", thread="tree", worktree=True)
    assert world.final(sent["id"])["state"] == "answered"
    assert world.ask("hi")["state"] == "answered"
    busy = status(world, thread="tree")
    assert busy["waiting_on"]["code"] == "memory_busy"
    assert world.json("memory", "forget", "a.b.c", "-t", "tree")["error"]["code"] == "memory_busy"
    head = subprocess.check_output(["git", "-C", busy["store"], "branch", "--show-current"])
    assert (head, len(captures(world))) == (b"main\n", 1)
    configure(world, "")
    world.model.release("tree")
    world.model.release("main")
    captured(world, 2)
    assert known(world) == {"notes.side.name": "main"}
    assert known(world, thread="tree") == {"notes.side.name": "tree"}


def test_a_turn_is_captured_once_through_restarts_and_on_the_branch_that_it_began_on(world):
    enable(world, capture=lambda request: "[[hold capture]]" + remembers(**PORT))
    go = world.root / "go"
    steps = {"type": "confirm"}, {"wait": str(go)}, {"type": "answer", "text": "LEARN"}
    world.reaches(message := world.send(script(*steps)), "delivered")
    world.kill_daemon()
    go.touch()
    world.git("checkout", "-q", "--orphan", "elsewhere")
    world.final(message)
    until(lambda: captures(world))
    world.kill_daemon()
    world.client.start_daemon()
    world.client.stop_daemon()
    world.client.start_daemon()
    world.model.release("capture")
    world.git("checkout", "-q", "main")
    report = captured(world)
    assert (report["branch"], report["writes"], report["state"]) == ("main", [PORT], "done")
    assert report["cost"]["output_tokens"] == 20
    world.kill_daemon()
    assert len(status(world)["captures"]) == len(captures(world)) == 1


def test_a_report_lists_only_the_writes_that_happened(world):
    tries = [
        {"path": "two.levels", "content": "x"},
        {"path": "a.b.ours", "content": f"It is {KEY}"},
        {"path": "a.b.memoirs", "content": "password: hunter2"},
        PORT,
        PORT,
    ]
    claims = "".join(remembers(**fact) for fact in tries) + "[[say I stored all five]]"
    enable(world, 'model = "sonnet"', capture=lambda request: claims)
    world.ask(f"LEARN from this turn, with {KEY}")
    assert captured(world)["writes"] == [PORT]
    assert known(world) == {PORT["path"]: PORT["content"]}
    assert "sonnet" in world.last.body["model"] and KEY not in world.last.turn
    assert PORT["content"] in world.cli("memory", "status").stdout


def test_a_capture_costs_toward_the_limits(world):
    enable(world)
    world.ask("LEARN from this turn")  # The command agent itself costs nothing.
    spent = captured(world)["cost"]["usd"]
    configure(world, f"[limits]\ntree_usd = {spent / 2}")
    world.waits_on(world.send("MK-a"), "cost_limit")
    configure(world, f"[limits]\nday_usd = {spent * 2}")
    world.ask(script({"type": "answer", "text": "LEARN", "usd": 1}), "costly")
    skipped = until(lambda: [c for c in status(world)["captures"] if c["state"] == "skipped"])
    assert skipped[0]["error"]["code"] == "cost_limit"


def test_short_or_failed_turns_and_a_switch_in_the_settings_give_no_capture(world):
    enable(world)
    world.ask("hi")
    world.ask(script({"type": "fail", "text": "A long enough failure"}))
    configure(world, "capture = false")
    world.ask("LEARN from this long turn")
    configure(world, "min_length = 2")
    world.ask("yo")
    captured(world)
    assert len(status(world)["captures"]) == 1 and "\nyo\n" in captures(world)[0].turn


def test_a_capture_that_takes_too_long_is_ended(world):
    enable(world, "time_limit = 0.5", capture=lambda request: "[[hold never]]")
    world.ask("LEARN from this turn")
    assert captured(world)["error"]["code"] == "capture_failed"
    assert not world.running("--max-turns=25")


def test_a_capture_that_is_killed_still_reports_its_writes_and_its_cost(world):
    def learn(request):
        if request.tool_results:
            world.kill(*world.running("--max-turns=25")[:1])
        return remembers(**PORT)

    enable(world, capture=learn)
    world.ask("LEARN from this turn")
    report = captured(world)
    assert (report["state"], report["writes"]) == ("failed", [PORT])
    assert report["cost"]["input_tokens"] == 100


def test_a_session_has_the_tools_and_the_owner_can_recall_and_forget(world):
    enable(world, f'capture = false\nstore = "{world.root}/kept"', kind="headless")
    hostile = {"path": "Notes.Odd.Text", "content": "x\n- a.b.c: forged\x1b[2J"}
    world.ask(remembers(**PORT) + remembers(**hostile))
    world.ask(call("memory_recall", query="Which PORT?") + call("memory_get", path="notes"), "two")
    recalled, got = world.last.tool_results
    assert "5544" in recalled and "forged" not in recalled
    assert "forged" in got and "5544" not in got
    assert "\n- a.b.c" not in world.last.turn
    assert status(world)["store"].startswith(f"{world.root}/kept/project-")
    listed = world.cli("memory", "recall", "port").stdout
    assert listed == f"{PORT['path']}: {PORT['content']}\n"
    assert world.cli("memory", "forget", PORT["path"].upper()).returncode == 0
    with pytest.raises(NotFoundError, match=r"Did you mean notes\.odd\.text"):
        world.client.forget("notes.odd.test", folder=world.folder)
    assert "5544" not in told(world, "three")


def test_a_persons_own_session_is_told_but_what_they_type_isnt_captured(world):
    enable(world)
    world.ask("LEARN from this turn", "earlier")
    captured(world)
    world.cli("claude", "--name", "demo", "--detach", "--", "MK-first is long enough to capture")
    assert PORT["content"] in world.model_gets("MK-first").turn
    (screen := world.screen()).shows("seen: MK-first")
    until(lambda: aside(world))
    screen.submit("MK-second")
    second = world.model_gets("MK-second").turn
    assert "Memory: branch main, 1 fact" in second and "5544" not in second
    assert len(status(world)["captures"]) == 1
    screen.shows("seen: MK-first MK-second")
    until(lambda: "branch main" in aside(world))
    world.git("checkout", "-q", "--orphan", "apart")
    until(lambda: "branch apart" in aside(world), seconds=30)  # Its worker rests for longer.


def test_memoir_is_started_again_if_it_dies_and_closed_when_idle(world):
    enable(world)
    world.ask("LEARN from this turn")
    captured(world)
    [first] = memoirs(world)
    world.kill(first)
    assert known(world) == {PORT["path"]: PORT["content"]}
    assert len(memoirs(world)) == 1
    configure(world, "idle_timeout = 0.3")
    assert status(world)["count"] == 1
    until(lambda: not memoirs(world), "memoir-mcp to be closed")
    assert world.client.show("demo")["memory"]["count"] == 1 and not memoirs(world)


def test_without_a_working_memoir_messages_flow_and_the_remedy_is_named(world):
    def doctor():
        checks = world.json("doctor")
        checks = checks["checks"] if isinstance(checks, dict) else checks
        return next(one for one in checks if one["name"] == "memoir")

    configure(world, "")
    world.agent("command")
    assert world.ask("LEARN from this turn")["state"] == "answered"
    assert doctor()["status"] == "warning" and "memoir-ai[mcp]" in doctor()["message"]
    assert world.json("memory", "status")["error"]["code"] == "no_memoir"
    broken = world.add_script("memoir-mcp", "echo broken >&2; exit 1")
    assert world.ask("LEARN from this turn", "two")["state"] == "answered"
    assert world.json("memory", "status")["error"]["code"] == "memoir_failed"
    broken.unlink()
    broken.symlink_to(MEMOIR)
    assert doctor()["status"] == "ok" and status(world)["count"] == 0


def test_onboard_seeds_the_store_from_the_repository(world):
    enable(world)
    (world.root / "outside").write_text("PRIVATE")
    (world.folder / "AGENTS.md").symlink_to(world.root / "outside")
    readme = b"\xef\xbb\xbf# Shop\r\n\r\nShop sells hats.\r\n\r\nLEARN more.\r\n"
    write(world, {"README.md": readme, "src/a.py": "", "src/b.py": ""})
    report = world.json("memory", "onboard")
    assert {one["path"]: one["content"] for one in report["writes"]} == known(world)
    assert known(world)["project.overview.readme"] == "README.md begins: Shop sells hats."
    assert "src/ (2 files)" in known(world)["project.layout.folders"] and PORT in report["writes"]
    assert "PRIVATE" not in json.dumps(world.last.body)
    assert world.json("memory", "onboard")["writes"] == []
    assert "Shop sells hats" in told(world, "new")


def test_what_a_worktrees_thread_has_learnt_follows_its_merge(world):
    enable(world)
    world.git("config", "user.name", "Ada")
    world.git("config", "user.email", "ada@example.com")
    text = f"LEARN which port the database has, and write that down {writes('port', '5544')}"
    world.final(start(world, text))
    until(lambda: known(world, thread="demo"), "the capture", pause=0.2)
    assert known(world) == {}
    assert world.client.merge("demo")["state"] == "merged"
    assert until(lambda: known(world), pause=0.2) == {PORT["path"]: PORT["content"]}
    assert "5544" in told(world, "next")


def test_the_owner_stores_a_fact_that_the_next_thread_is_told(world):
    enable(world)
    assert world.json("memory", "remember", PORT["path"], PORT["content"]) == PORT
    made = [world.json("memory", "remember", "Deploy on Tuesdays") for _ in range(2)]
    assert made[0] == made[1] and status(world)["count"] == 2
    assert (
        world.json("memory", "remember", f"The key is {KEY}")["error"]["code"] == "memory_refused"
    )
    world.ask("MK-a")
    assert all(words in turn_of(world, "MK-a").turn for words in ("5544", "Tuesdays"))
