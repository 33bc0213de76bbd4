"""The real claude, asked for a title."""

import os

from integration.sandbox import KEY, until


def titled(world, title, thread="demo"):
    until(lambda: world.client.show(thread)["title"] == title, f"the title {title!r}")


def test_the_first_line_is_the_title_until_a_cheap_model_has_a_better_one(world):
    world.configure("[titles]")
    (world.folder / "secret").write_text("TOP SECRET")
    world.claude_settings(env={"ANTHROPIC_API_KEY": KEY})
    os.environ["ANTHROPIC_API_KEY"] = ""  # For the daemon. The fixture restores the environment.
    message = world.hold(f"Fix the login\nSee @{world.folder}/secret")
    assert world.json("title", "demo")["title_source"] == "first_line"
    assert world.cli("title", "demo").stdout == "Fix the login\n"
    world.model.title = '"Speeding up the slow login page."'
    world.model.release("gate")
    world.final(message)
    titled(world, "Speeding up the slow login page")
    (request,) = world.model.side_calls
    assert "haiku" in request["model"] and not request.get("tools")
    assert "Fix the login" in str(request) and "TOP SECRET" not in str(request)
    assert len(list(world.claude_dir.glob("projects/*/*.jsonl"))) == 1, "no session is saved"
    assert "From a model" in world.cli("title", "demo").stderr
    assert [thread["name"] for thread in world.json("threads", "--search", "speeding")] == ["demo"]
    assert world.json("title", "demo", "Mine")["title_source"] == "owner"


def test_the_configured_model_is_asked_and_its_error_is_no_title(world):
    world.configure('[titles]\ninterval = 1\nmodel = "sonnet"')
    world.model.side_outage = 400
    world.ask("The first line")
    until(lambda: world.model.side_calls)
    world.model.side_outage = None
    world.ask("More")
    events = world.client.watch("demo", after=0)
    first_change = next(event for event in events if event["kind"] == "title")
    assert first_change["data"]["title"] == world.model.title
    assert "sonnet" in world.model.side_calls[-1]["model"]
