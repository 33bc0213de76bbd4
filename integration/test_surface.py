"""A program that was written against a release keeps working. Later versions may only add."""

import pytest

from integration import surface
from integration.release import RELEASES
from integration.tour import FEATURES, Tour
from threadline.client import ThreadlineError

DECLARED = ("command ", "python ")  # The facts that need no daemon.


def released(name):
    lines = {line for path in RELEASES.glob(f"*/{name}") for line in path.read_text().splitlines()}
    assert lines
    return lines


def test_every_released_command_flag_and_python_name_is_still_there(world):
    world.configure(FEATURES)
    facts = {fact for fact in released("surface.txt") if fact.startswith(DECLARED)}
    assert surface.broken(facts, surface.commands() | surface.python_names()) == []


@pytest.mark.timeout(400)
def test_every_released_route_tool_event_and_json_key_is_still_there(world, bob):
    facts = {fact for fact in released("surface.txt") if not fact.startswith(DECLARED)}
    assert surface.broken(facts, Tour(world).run(bob)) == []


def test_every_released_setting_is_still_read(world):
    world.client.start_daemon()
    for line in sorted(released("settings.toml")):
        (world.home / "config.toml").write_text(line)
        world.client.a2a()  # Reads the settings again.
        key = line.partition(" = ")[0]
        (world.home / "config.toml").write_text(f"{key} = [[1]]")
        with pytest.raises(ThreadlineError, match=key):
            world.client.a2a()


def test_a_removal_or_a_new_requirement_is_a_break_and_an_addition_is_not():
    before = {"tool send: takes to", "tool send: requires to"}
    additions = {"tool send: takes at", "tool fork: requires thread"}
    assert surface.broken(before, before | additions) == []
    assert surface.broken(before, {"tool send: takes to"}) == []
    after = {"tool send: takes target", "tool send: requires target"}
    assert surface.broken(before, after) == [
        "lost: tool send: takes to",
        "new: tool send: requires target",
    ]
