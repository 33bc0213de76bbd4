import pytest

from integration.sandbox import KEY, until


@pytest.fixture(autouse=True)
def titles(world):
    world.configure("[titles]\ninterval = 5")


def titled(world, title, thread="demo"):
    until(lambda: world.client.show(thread)["title"] == title, f"the title {title!r}")


def test_the_first_line_is_the_title_until_a_cheap_model_has_a_better_one(world):
    (world.folder / "secret").write_text("TOP SECRET")
    world.claude_settings(env={"ANTHROPIC_API_KEY": KEY})
    world.cli("daemon", "start", env={"ANTHROPIC_API_KEY": ""})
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


def test_at_each_interval_the_first_and_the_last_three_are_checked_for_a_new_subject(world):
    world.ask("MK-1")
    titled(world, world.model.title)
    kept, world.model.title = world.model.title, "SAME"
    for n in range(2, 10):
        world.ask(f"MK-{n}")
        until(lambda n=n: len(world.model.side_calls) == 1 + (n >= 5))
    checked = str(world.model.side_calls[1]["messages"])
    assert [n for n in range(1, 6) if f"MK-{n}" in checked] == [1, 3, 4, 5] and kept in checked
    assert world.client.show("demo")["title"] == kept
    world.model.title = "Now it is about something else"
    world.ask("MK-10")
    titled(world, world.model.title)


def test_a_title_that_the_owner_set_and_a_failure_both_stay(world):
    world.configure('[titles]\ninterval = 1\nmodel = "sonnet"\nlength = 12')
    world.model.side_outage = 400
    world.ask("A first line that is long")
    until(lambda: world.model.side_calls)
    message = world.hold("mine", thread="set")
    world.cli("title", "set", "Mine")
    world.model.release("gate")
    world.final(message)
    world.model.side_outage, world.model.title = None, "The last thread gets its title"
    world.ask("last", thread="last")
    titled(world, "The last th…", "last")
    assert [world.client.show(name)["title"] for name in ("demo", "set")] == [
        "A first lin…",
        "Mine",
    ]
    assert "sonnet" in world.model.side_calls[-1]["model"]
