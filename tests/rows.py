"""Rows for a test that needs many, or needs them in a state that is hard to reach."""

from tests.simulation.loop import START
from threadline.core.models import Message, Profile, Thread

TIMES = {"created_at": START, "updated_at": START}


def add_thread(store, thread_id, access="full", **fields):
    usual = {"name": None, "agent": None, "location": Profile(folder="/", access=access)}
    store.threads.add(thread := Thread(id=thread_id, root=thread_id, **TIMES, **usual | fields))
    return thread


def message(model=Message, **fields):
    return model(**{"id": "m", "thread": "t", "sender": "owner", "text": "x", **TIMES, **fields})
