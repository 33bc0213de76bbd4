"""Helpers for tests of child threads, in the real world or the simulated one."""

from integration.sandbox import call


def child(task, **options):
    """The directive by which an agent starts a child."""
    return call("start_child", task=f"Task\n{task}", **options)


def children(world, thread="demo"):
    return [world.client.show(one) for one in world.client.show(thread)["children"]]


def results(world, count, thread="demo"):
    """Waits until the thread has taken in that many results, and returns their texts."""

    def taken_in():
        found = world.messages(thread, "result")
        return len(found) >= count and all(m["state"] == "answered" for m in found) and found

    return [message["text"] for message in world.until(taken_in, f"{count} results")]


def child_waits(world):
    """Waits until a child waits for its background work, and returns that child."""

    def waiting():
        return [c for c in children(world) if (c["waiting_on"] or {}).get("code") == "background"]

    return world.until(waiting, "the child to wait for its work")[0]
