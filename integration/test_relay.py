"""The relay server, on both of its stores."""

import asyncio
import base64
import json
import sqlite3
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from integration.a2a_kit import Target
from integration.relays import Relay
from integration.sandbox import until
from threadline.client import ThreadlineError
from threadline.relay import databases, protocol
from threadline.relay.mailboxes import Limits, Mailboxes


@pytest.fixture(params=["sqlite", "postgresql"])
def serve(request, world):
    on_postgres = request.param == "postgresql"
    store = ["--database", request.getfixturevalue("postgres").database()] if on_postgres else []
    return lambda *arguments: Relay(world, *store, *arguments)


def request(relay, method, path, body=b"", **headers):
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(relay.url + path, body, headers, method=method)
        )
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read(), response.headers


class User:
    def __init__(self, relay):
        self.relay, self.private = relay, Ed25519PrivateKey.generate()
        self.key = protocol.key_of(self.private)

    def call(self, method, place, value, ago=0, **headers):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        path, at = f"/v1/mailboxes/{place}", int((time.time() - ago) * 1000)
        signed = protocol.authorization(self.private, method, path, at, body)
        status, data, self.headers = request(
            self.relay, method, path, body, Authorization=signed, **headers
        )
        return json.loads(data) if status == 200 else (status, json.loads(data)["error"]["code"])

    def register(self, *senders, **options):
        return self.call(
            "PUT", self.key, {"card": "", "senders": [s.key for s in senders]}, **options
        )

    def post(self, to, *ids, size=3):
        mail = [{"id": one, "data": base64.b64encode(b"x" * size).decode()} for one in ids]
        return self.call("POST", f"{to.key}/mail", {"mail": mail})

    def fetch(self, done=(), wait=0):
        asked = {"done": [letter["receipt"] for letter in done], "wait": wait}
        return self.call("POST", f"{self.key}/fetch", asked)["mail"]


def users(relay):
    owner, sender, other = User(relay), User(relay), User(relay)
    owner.register(sender, other)
    return owner, sender, other


def waiting(relay):
    return b"threadline_relay_waiting 1" in request(relay, "GET", "/metrics")[1]


def test_mail_is_kept_in_order_across_a_kill_until_its_owner_is_done_with_it(serve):
    owner, sender, _ = users(relay := serve())
    assert [sender.post(owner, *ids)["new"] for ids in ("ab", "bc")] == [2, 1]
    relay.kill()
    relay.start()
    mail = owner.fetch()
    assert [(one["sender"], one["id"]) for one in mail] == [(sender.key, one) for one in "abc"]
    assert owner.fetch() == mail and owner.fetch(done=mail[:2]) == mail[2:]


def test_a_long_poll_is_woken_by_mail_through_any_relay_on_the_store(serve):
    owner, sender, _ = users(relay := serve())
    if "--database" in relay.arguments:
        sender.relay = serve()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(owner.fetch, wait=50)
        until(lambda: waiting(relay))
        sender.post(owner, "a")
        assert len(poll.result(timeout=30)) == 1


def test_only_its_owner_reads_a_mailbox_and_only_listed_senders_fill_it(serve):
    owner, sender, other = users(relay := serve())
    assert sender.call("POST", f"{owner.key}/fetch", {}) == (403, "not_the_owner")
    assert sender.call("PUT", owner.key, {"card": "", "senders": []}) == (403, "not_the_owner")
    assert request(relay, "POST", f"/v1/mailboxes/{owner.key}/fetch", b"{}")[0] == 401
    assert owner.call("POST", f"{owner.key}/fetch", {}, ago=600) == (401, "unsigned")
    assert User(relay).post(owner, "a") == (403, "not_a_sender")
    assert owner.post(sender, "a") == (404, "no_mailbox")
    owner.register(other)
    assert owner.register(sender, other, ago=60) == (409, "outdated")
    assert sender.post(owner, "a") == (403, "not_a_sender")


def test_quotas_say_when_to_come_back_and_one_sender_crowds_out_no_other(serve):
    owner, sender, other = users(serve("--letters", "2", "--megabytes", "1", "--mailboxes", "1"))
    assert sender.post(owner, "a", "b", "c") == (429, "mailbox_full")
    assert sender.headers["Retry-After"] and owner.fetch() == []
    assert sender.post(owner, "a", size=2**20 + 1) == (429, "mailbox_full")
    assert sender.post(owner, "a", "b") == other.post(owner, "a", "b") == {"new": 2}
    assert other.register() == (429, "relay_full")


def test_the_rate_is_limited_for_each_key(serve):
    owner, sender, other = users(serve("--rate", "1"))
    until(lambda: sender.post(owner, "a") == (429, "too_fast"), pause=0)
    assert int(sender.headers["Retry-After"]) >= 1 and other.post(owner, "a") == {"new": 1}


def test_bad_requests_are_refused_and_block_nothing(serve):
    owner, sender, _ = users(relay := serve())
    path = f"{owner.key}/mail"
    for body in (
        b"",
        b'{"mail":[{"id":"a","da',
        b"[" * 500_000,
        b'{"mail":[{"id":"\\u0000","data":""}]}',
    ):
        assert sender.call("POST", path, body) == (400, "bad_request")
    assert sender.post(owner, "a", size=protocol.MAX_ENVELOPE + 1) == (400, "bad_request")
    huge = {"Content-Length": str(10**10)}
    assert request(relay, "POST", f"/v1/mailboxes/{path}", b"x", **huge)[0] == 413
    assert sender.post(owner, "a") == {"new": 1}


def test_an_admission_token_is_needed_for_a_mailbox(world):
    relay = Relay(world, "--token", "sesame")
    assert world.json("relay", "use", relay.url)["error"]["code"] == "not_admitted"
    assert world.json("relay", "use", relay.url, "--token", "sesame")["url"] == relay.url


def test_health_checks_the_store_and_metrics_count(world, postgres):
    relay = Relay(world, "--database", url := postgres.database())
    owner, sender, _ = users(relay)
    assert request(relay, "GET", "/health")[0] == 200
    assert b'responses_total{status="200"} 2\n' in request(relay, "GET", "/metrics")[1]
    listener = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    until(lambda: postgres.sql(url, f"SELECT pg_terminate_backend(pid) {listener}"))
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(owner.fetch, wait=50)
        until(lambda: waiting(relay) or poll.done())
        sender.post(owner, "a")
        assert poll.result(timeout=30) or owner.fetch(), "it listens again"
    postgres.sql(url, "DROP TABLE mailboxes")
    assert request(relay, "GET", "/health")[0] == 503


@pytest.mark.parametrize("junk", [False, True], ids=["no mail", "forged mail"])
def test_a_relay_that_answers_each_long_poll_at_once_is_asked_with_pauses(world, junk):
    fetches = []

    def reply(request):
        if request.path.endswith("/fetch"):
            fetches.append(time.monotonic())
        letter = {"receipt": f"r{len(fetches)}", "sender": "0" * 64, "id": "x", "data": ""}
        return 200, {}, {"mail": [letter] if junk else []}

    with Target() as relay:
        relay.reply = reply
        world.client.use_relay(relay.url)
        until(lambda: fetches and fetches[-1] - fetches[0] > 1.5, "it to go on fetching")
    assert len(fetches) < 12


def test_a_relay_refuses_a_sqlite_that_is_too_old(monkeypatch, tmp_path):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(ThreadlineError, match=r"needs SQLite 3\.35"):
        databases.Sqlite(str(tmp_path / "relay.db"), print)


def test_of_posts_that_share_a_commit_only_the_refused_one_is_undone(tmp_path):
    def letters(*ids):
        return [protocol.Letter(id=one, data=b"x") for one in ids]

    async def scenario():
        database = await databases.connect(str(tmp_path / "relay.db"), print)
        boxes = Mailboxes(database, Limits(letters=2))
        await boxes.register("box", protocol.Mailbox(card=b"", senders=[key := "0" * 64]), 1)
        posts = [boxes.put("box", key, letters(*ids)) for ids in ("a", "bc", "d")]
        first, refused, last = await asyncio.gather(*posts, return_exceptions=True)
        assert (first, refused.code, last) == (1, "mailbox_full", 1)
        with closing(sqlite3.connect(tmp_path / "relay.db")) as other:
            assert other.execute("SELECT id FROM mail").fetchall() == [("a",), ("d",)]
        await database.close()

    asyncio.run(scenario())


def test_no_post_is_confirmed_when_its_shared_commit_is_undone(tmp_path):
    async def scenario():
        database = await databases.connect(str(tmp_path / "relay.db"), print)
        boxes = Mailboxes(database, Limits())
        await boxes.register("box", protocol.Mailbox(card=b"", senders=[key := "0" * 64]), 1)
        async with database.transaction() as run:
            await run("PRAGMA max_page_count = 50")  # As on a full disk.
        sizes = {"small": 1, "large": 10**6, "later": 1}
        letters = [protocol.Letter(id=name, data=b"x" * size) for name, size in sizes.items()]
        posts = [boxes.put("box", key, [letter]) for letter in letters]
        results = await asyncio.gather(*posts, return_exceptions=True)
        assert [type(one) for one in results] == [databases.StoreDown, databases.StoreDown, int]
        assert [one.id for one in await boxes.take("box", [])] == ["later"]
        await database.close()

    asyncio.run(scenario())
