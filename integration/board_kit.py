"""Helpers for tests of the board."""

from contextlib import closing, contextmanager

from integration.browser import Tab
from integration.world import script

PHONE = {"width": 360, "height": 640, "has_touch": True, "is_mobile": True}


def at_thread(world, tab, name="demo"):
    tab.open(f"{world.client.ui()}threads/{name}")


def send(tab, text):
    box(tab).fill(text)
    tab("#send .primary").click()


def box(tab):
    return tab("#text")


def answers(text, kind="answer"):
    """A message that the command agent answers with that text."""
    return script({"type": kind, "text": text})


def texts(world, thread="demo"):
    return [message["text"] for message in world.client.show(thread)["messages"]]


def names_no_command(tab):
    assert "threadline " not in tab("#board").inner_text()


@contextmanager
def phone(chromium, **options):
    with closing(Tab(chromium, **PHONE, **options)) as tab:
        yield tab
