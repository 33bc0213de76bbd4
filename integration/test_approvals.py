"""A headless turn asks, and only its owner answers."""

import json

import pytest

from integration.sandbox import THREADLINE, tool, until


def run(name):
    """A command that no setting allows."""
    return tool("Bash", command=f"sh -c 'echo x >> {name}'")


def asked(world, text=None, thread="demo"):
    message = world.send(text or run("ran"), thread)
    world.waits_on(message, "approval")
    return message, world.client.approvals()[-1]


def test_a_command_waits_until_it_is_approved(world):
    message, approval = asked(world)
    assert world.client.show("demo")["activity"] == "waiting"
    assert f"threadline approve {approval['id']}" in world.cli("threads").stdout
    assert "sh -c 'echo x >> ran'" in world.cli("approvals").stdout
    assert not (world.folder / "ran").exists()
    assert world.cli("approve", approval["id"][:5].upper()).returncode == 0
    receipt = world.final(message)
    assert (receipt["state"], receipt["denied"]) == ("answered", [])
    assert (world.folder / "ran").exists()
    assert world.json("approvals") == []
    assert world.json("deny", approval["id"])["error"]["code"] == "already_settled"
    assert asked(world)[1]["id"] != approval["id"], "once is once"


def test_the_approver_sees_all_of_a_command_and_a_denial_reaches_the_model_and_the_receipt(world):
    command = f"sh -c 'touch ran {'x' * 3000}; touch end'"
    message, approval = asked(world, tool("Bash", command=command, description="a\r\x1b[2Kb"))
    listed = world.cli("approvals").stdout
    assert "touch end" in listed and r"a\r\x1b[2Kb" in listed
    world.cli("deny", approval["id"], "Use make")
    (denial,) = world.final(message)["denied"]
    assert (denial["tool"], denial["reason"]["code"]) == ("Bash", "owner_denied")
    assert "Use make" in world.last.tool_results[-1]
    assert not (world.folder / "ran").exists()


def test_with_no_answer_it_is_denied_and_the_receipt_says_so(world):
    world.configure("[approvals]\ntimeout = 0.3")
    done = world.cli("send", ".", run("ran"), "--wait")
    assert "Nobody answered within 0.3s" in done.stderr
    assert not (world.folder / "ran").exists()


def test_always_covers_that_rule_until_it_is_revoked(world):
    odd = run('"a, (Bash) b"')
    message, approval = asked(world, odd)
    assert "may now always use Bash(" in world.cli("approve", approval["id"], "--always").stdout
    world.final(message)
    world.ask(odd)
    world.client.stop("demo")
    world.ask(odd)
    assert (world.folder / "a, (Bash) b").read_text() == "x\n" * 3
    assert not list(world.root.glob("*/.claude/settings*")), "no file of the user's is written"
    world.client.cancel(asked(world, run("other"))[0])
    assert world.json("approvals", "--revoke", "demo")["always_allowed"] == []
    asked(world, odd)


def test_always_for_a_file_outside_the_folder_covers_its_folder(world):
    (world.root / "notes").mkdir()
    first, second = (tool("Write", file_path=f"{world.root}/notes/{n}", content="x") for n in "ab")
    message, approval = asked(world, first)
    world.client.approve(approval["id"], always=True)
    world.final(message)
    world.ask(second)
    assert (world.root / "notes/b").exists()


@pytest.mark.parametrize("access", ["read", "edit"])
def test_nothing_is_asked_that_the_access_level_rules_out(world, access):
    world.agent("headless", access=access)
    receipt = world.ask(tool("Write", file_path=str(world.folder / ".mcp.json"), content="x"))
    assert receipt["state"] == "answered"
    assert not (world.folder / ".mcp.json").exists()


def test_a_request_outlives_the_daemon(world):
    message, approval = asked(world)
    world.kill_daemon()
    assert world.client.approvals() == [approval]
    world.client.approve(approval["id"])
    world.kill_daemon()
    assert world.final(message)["state"] == "answered"
    assert (world.folder / "ran").read_text() == "x\n"


def test_a_request_ends_with_its_turn(world):
    for end in (world.client.cancel, lambda message: world.client.stop("demo")):
        message, approval = asked(world)
        end(message)
        assert world.final(message)["state"] == "cancelled"
        assert "withdrawn" in world.json("approve", approval["id"])["error"]["message"]
        assert world.client.show("demo")["waiting_on"] is None


def test_wait_asks_in_place_on_a_terminal_unless_the_answer_comes_from_elsewhere(world):
    names = ["no", "yes", "elsewhere", "always"]
    (world.root / "text").write_text("".join(map(run, names)))
    send = f"{THREADLINE} send . - -t demo --wait < {world.root}/text; echo exit $?; exec cat"
    world.client.start_daemon()
    screen = world.terminal("sh", "-c", send)
    for number, key in enumerate(["n", "y", None, "A"], 1):
        until(lambda number=number: screen.text().count("Allow it?") == number, "the question")
        if key:
            screen.press(key, "Enter")
        else:
            world.client.approve(world.client.approvals()[0]["id"])
    screen.shows("exit 0")
    assert [name for name in names if (world.folder / name).exists()] == names[1:]
    (rule,) = world.client.show("demo")["always_allowed"]
    assert "always" in rule


def notices(world, count):
    path = world.root / "notices"
    until(lambda: path.exists() and path.read_text().count("\n") >= 2 * count)
    lines = path.read_text().splitlines()
    return lines[::2], [json.loads(line) for line in lines[1::2]]


def notify(world, more=""):
    command = f'{{ printf "%s\\n" "$THREADLINE_TEXT"; cat; }} >> {world.root}/notices'
    world.configure(f"[notify]\ncommand = '{command}'\n{more}")


def test_the_notify_command_hears_of_requests_and_answers_as_text(world):
    world.ask("before it was set")
    notify(world)
    message, approval = asked(world, run("ran") + f"[[say $(touch {world.root}/obeyed)]]")
    world.client.deny(approval["id"])
    world.final(message)
    texts, events = notices(world, 2)
    assert texts[0].startswith(f"demo approval: {approval['id']}")
    assert texts[1] == f"demo answered: $(touch {world.root}/obeyed)"
    assert events[1]["message"] == message
    assert not (world.root / "obeyed").exists()


def test_a_turn_is_told_of_once_even_across_a_restart(world):
    notify(world)
    world.hold("MK-a")
    world.send("MK-b")
    last = world.send("MK-c")
    world.model.release("gate")
    world.final(last)
    notices(world, 2)
    world.kill_daemon()
    world.ask("[[say last]]")
    assert [text.split()[-1] for text in notices(world, 3)[0]] == ["MK-a", "MK-c", "last"]


def test_a_forgotten_draft_is_told_of(world):
    world.agent("paste")
    world.ask("hello")
    notify(world, "patience = 0.2")  # Only now, or a slow start could be told of too.
    world.screen().type("half a thought")
    world.send("behind the draft")
    assert "half-typed line" in notices(world, 1)[0][0]
