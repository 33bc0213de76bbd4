"""When a model is asked for a thread's title, and which titles it may not change."""


def title(world, thread="demo"):
    return world.client.show(thread)["title"]


def test_at_each_interval_the_first_and_the_last_three_are_checked_for_a_new_subject(world):
    world.configure("[titles]\ninterval = 5")
    world.ask("MK-1")
    assert title(world) == world.model.title
    kept, world.model.title = world.model.title, "SAME"
    for n in range(2, 10):
        world.ask(f"MK-{n}")
        assert len(world.model.side_calls) == (1 if n < 5 else 2)
    checked = str(world.model.side_calls[1]["messages"])
    assert [n for n in range(1, 6) if f"MK-{n}" in checked] == [1, 3, 4, 5] and kept in checked
    assert title(world) == kept
    world.model.title = "Now it is about something else"
    world.ask("MK-10")
    assert title(world) == world.model.title


def test_a_title_that_the_owner_set_stays(world):
    world.configure("[titles]\ninterval = 1")
    message = world.hold("A first line")
    world.client.set_title("demo", "Mine")
    world.model.release("gate")
    world.final(message)
    world.ask("More")
    assert (title(world), world.model.side_calls) == ("Mine", [])


def test_the_first_line_stays_if_the_model_fails_and_both_are_cut_to_length(world):
    world.configure("[titles]\nlength = 12")
    world.model.side_outage = 400
    world.ask("A first line that is long")
    assert len(world.model.side_calls) == 1
    world.model.side_outage, world.model.title = None, "The last thread gets its title"
    world.ask("last", thread="last")
    assert (title(world), title(world, "last")) == ("A first lin…", "The last th…")
