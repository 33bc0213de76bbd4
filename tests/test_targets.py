"""How a message's target and a thread's name or id are resolved."""

from tests.refusals import refusal


def thread_of(world, target, **options):
    return world.client.send(target, "x", **options)["thread"]


def test_an_agent_or_a_folder_starts_a_new_thread_unless_one_is_named(world):
    world.agent(name="Bot")
    assert len({thread_of(world, target) for target in ("bot", "BOT", str(world.folder))}) == 3
    assert thread_of(world, "bot", thread="job") == thread_of(world, "bot", thread="job")


def test_threads_and_agents_share_one_set_of_names(world):
    world.agent()
    world.ask("x", "job")
    for taken in ("job", "bot"):
        assert refusal(thread_of, world, str(world.folder), thread=taken).code == "name_taken"
    assert refusal(world.agent, name="job").code == "name_taken"


def test_a_thread_outlives_its_agent(world):
    world.agent()
    world.ask("MK-a", "job")
    world.client.remove_agent("bot")
    assert world.final(world.client.send("job", "MK-b")["id"])["reply"] == "seen: MK-a MK-b"


def test_a_prefix_matches_ids_and_never_names(world):
    thread = world.ask("hello", "api-2")["thread"]
    assert world.client.show(thread[:6].upper())["name"] == "api-2"
    assert refusal(world.client.delete, "t").code == "unknown_thread"
    assert "Did you mean api-2?" in refusal(thread_of, world, "api").message
