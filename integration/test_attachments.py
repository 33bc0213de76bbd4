"""A fuller message: its attachments, its schema, and the settings of its new thread."""

import json
import re

import pytest

from integration import codex
from integration.a2a_kit import Holder, serve
from integration.children import child, results
from integration.relays import Relay, pair
from integration.sandbox import call, tool
from integration.turn_kit import PNG, images
from integration.world import script

MIB = 1024 * 1024
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def files(world):
    """Outside the agent's folder."""
    contents = {
        "short.log": b"\xef\xbb\xbfMK-short\r\n",
        "long.log": b"MK-long\n" + b"x\n" * 20_000,
        "shot": PNG,
    }
    for name, content in contents.items():
        (world.user / name).write_bytes(content)
    return [str(world.user / name) for name in contents]


def paths(request):
    return re.findall(r"Attached file: (.*)", request.turn)


@pytest.mark.parametrize("access", ["read", "full"])
@pytest.mark.parametrize("kind", ["headless", "codex"])
def test_the_model_gets_short_text_and_images_and_may_read_the_rest(world, files, kind, access):
    world.agent(kind, access=access)
    flags = [word for path in (*files, "-") for word in ("--attach", path)]
    done = world.cli("send", "bot", "MK-a", *flags, "-t", "demo", "--wait", input=b"MK-piped")
    assert (done.stdout, "Standard input" in done.stderr) == (
        "seen: MK-a MK-short MK-piped\n",
        False,
    )
    assert images(world.last) == 1
    long = paths(world.last)[1]
    reads = {
        "read": tool("mcp__threadline_files__read", path=long),
        "full": codex.run(f"head -1 {long}"),
    }
    assert not world.ask(reads[access] if kind == "codex" else tool("Read", file_path=long))[
        "denied"
    ]
    assert "MK-long" in world.last.tool_results[-1]
    assert "Attached: short.log" in world.cli("show", "demo").stdout


def test_on_screen_the_model_reads_an_image_with_no_approval(world, channel, files):
    world.model.prompter = lambda request: tool("Read", file_path=paths(request)[-1])
    assert (
        world.final(world.client.send("bot", "MK-a", attach=files)["id"])["reply"]
        == "seen: MK-a MK-short"
    )
    assert images(world.last) == 1


def test_what_is_past_a_limit_is_refused_and_leaves_nothing(world):
    world.agent("command")
    (world.folder / "big").write_bytes(bytes(6 * MIB))
    for flags in (["-a", "big"] * 2, ["-a", "/dev/null"] * 21, ["-a", "/dev/zero"]):
        assert world.json("send", "bot", "Hi", *flags)["error"]["code"] == "message_too_large"
    for flags in (["-a", "missing"], ["-a", "."]):
        assert world.json("send", "bot", "Hi", *flags)["error"]["code"] == "bad_attachment"
    assert world.json("send", "bot", "-", "-a", "-", input=b"Hi")["error"]["code"] == "bad_usage"
    assert world.client.threads() == [] and not (world.home / "files").exists()
    most = world.client.send("bot", script({"echo": True}), attach=[("most", bytes(10 * MIB))])
    assert json.loads(world.final(most["id"])["reply"])["parts"][1]["filename"] == "most"


def test_text_and_a_file_are_both_sent(world):
    world.agent("command")
    (world.folder / "more").write_bytes(b"\xef\xbb\xbfMK-b\r\n")
    world.cli("send", "bot", "MK-a", "--file", "more", "--wait")
    assert world.last.turn == "MK-a\n\nMK-b\n"


def test_a_session_attaches_only_what_it_may_read(world):
    world.claude_settings(permissions={"deny": ["Read(./denied)"]})
    world.agent("headless", access="read")
    for path in (world.folder / ".env", world.folder / "denied", world.user / "outside"):
        path.write_text("MK-secret")
    (world.folder / "link").symlink_to(world.user / "outside")
    (world.folder / "shot.png").write_bytes(PNG)
    refused = [".env", "denied", "link", "../user/outside", str(world.home / "config.toml")]
    world.ask("".join(call("send", to="bot", text="Look", attach=[name]) for name in refused))
    assert ["not_allowed" in result for result in world.last.tool_results] == [True] * 5
    world.ask("Go\n" + child("MK-task", attach=["shot.png"]))
    results(world, 1)
    assert images(next(one for one in world.model.requests if 'kind="task"' in one.turn)) == 1
    assert "MK-secret" not in str(world.model.requests)


def test_codex_attaches_only_what_it_may_read(world):
    world.agent("headless", "helper")
    world.agent("codex", access="read")
    (world.folder / ".env").write_text("MK-secret")
    (world.folder / "notes").write_text("MK-notes")
    world.ask(call("send", to="helper", text="Look", attach=[".env"]))
    assert "not_allowed" in world.last.tool_results[-1]
    world.ask(call("send", to="helper", text="Look", attach=["notes"], wait=True))
    assert "seen: MK-notes" in world.last.tool_results[-1]


def test_a_branch_takes_attachments(world, files):
    world.ask("Hello")
    done = world.cli("branch", "demo", "MK-a", "-a", files[0], "-a", files[2], "--wait")
    assert done.stdout == "seen: MK-a MK-short\n"
    assert images(world.model_gets("MK-short")) == 1


def test_an_agent_that_could_not_open_a_file_is_sent_only_what_fits_its_prompt(world, files):
    world.client.add_agent("bot", world.user, access="read")  # Its folder holds the home.
    assert world.json("send", "bot", "Hi", "-a", files[1])["error"]["code"] == "no_files"
    assert world.client.threads() == []
    assert world.cli("send", "bot", "Hi", "-a", files[0], "--wait").stdout == "seen: MK-short\n"


def test_a_peers_files_are_rationed(world, bob):
    world.configure("[peers]\nday_mb = 1")
    pair(world, bob, Relay(world).url)
    first, second = (
        bob.final(bob.client.send("api@alice", "Hi", attach=[("a", bytes(size))])["id"])
        for size in (600_000, 600_001)
    )
    assert first["state"] == "answered" and "1 MB of files" in second["error"]["message"]
    assert len([*world.home.glob("files/*/*")]) == 1


def test_attachments_and_a_schema_reach_a_peer_and_an_a2a_agent(world, bob, files):
    serve(world)
    pair(world, bob, Relay(world).url)
    holder = Holder(world, agent="api", access="read")
    bob.client.add_a2a_agent("docs", holder.url, token=holder.token)
    for target in ("api@alice", "docs"):
        sent = bob.client.send(target, '[[say {"n": 3}]]', attach=files, schema=SCHEMA)
        assert bob.final(sent["id"])["data"] == {"n": 3}
        assert (world.last.markers, images(world.last)) == (
            ["MK-short"],
            1,
        ) and '"required"' in world.last.turn
    (bob.folder / "big").write_bytes(bytes(4 * MIB + 1))
    assert bob.json("send", "api@alice", "Hi", "-a", "big")["error"]["code"] == "message_too_large"
    most = bob.client.send("api@alice", "Hi", attach=[("most", bytes(4 * MIB))])
    assert bob.final(most["id"])["state"] == "answered"


def test_an_answer_must_fit_its_schema(world):
    world.agent("headless")
    (world.folder / "schema.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(SCHEMA).encode() + b"\r\n"
    )
    ask = ("send", "bot", "-t", "demo", "--schema", "schema.json", "--wait")
    assert world.json(*ask, '[[say Here:\n```json\n{"n": 3}\n```]]')["data"] == {"n": 3}
    assert json.dumps(SCHEMA) in world.last.turn
    done = world.cli(*ask, '[[say {"n": "three"}]]')
    assert done.returncode == 1 and "at $.n, 'three' is not of type 'integer'" in done.stderr
    (world.folder / "schema.json").write_text("{")
    assert world.json(*ask, "Hi")["error"]["code"] == "bad_schema"


def test_model_and_access_set_up_a_new_thread(world):
    flags = ("--thread", "demo", "--model", "claude-haiku-4-5", "--access", "READ", "--wait")
    assert [world.json("send", ".", "Hi", *flags)["route"] for _ in range(2)] == ["spawn", "inject"]
    assert world.last.body["model"] == "claude-haiku-4-5" and "Write" not in world.last.tools
    assert world.json("send", "demo", "Hi", "--access", "full")["error"]["code"] == "bad_usage"
