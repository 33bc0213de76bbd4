"""Once, in order and unread, whatever the relay does."""

import base64
import datetime
import ipaddress
import random
import re
import shutil
import sqlite3
import ssl
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from integration.relays import Relay, pair, proxy_for
from integration.sandbox import until


def decoded(data):
    runs = re.findall(rb"[A-Za-z0-9_-]{40,}", data)
    return data + b"".join(base64.urlsafe_b64decode(run[: len(run) // 4 * 4]) for run in runs)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_2000_messages_come_through_kills_and_a_wipe_and_no_plaintext_shows(
    world, bob, store, request
):
    postgres = request.getfixturevalue("postgres") if store == "postgresql" else None
    url = postgres and postgres.database()
    relays = [Relay(world, "--database", url) for _ in "ab"] if postgres else [Relay(world)]
    stored = []

    def wipe():
        if postgres:
            stored.append(postgres.sql(url, "SELECT encode(data, 'escape') FROM mail").encode())
            postgres.sql(url, "TRUNCATE mail, senders, mailboxes")
        else:
            relays[0].kill()
            stored.extend(path.read_bytes() for path in world.root.glob("relay/*"))
            shutil.rmtree(world.root / "relay")
            relays[0].start()

    def wipe_uncollected():
        def letters():
            if postgres:
                return int(postgres.sql(url, "SELECT count(*) FROM mail"))
            with closing(sqlite3.connect(world.root / "relay/relay.db")) as db:
                return db.execute("SELECT count(*) FROM mail").fetchone()[0]

        until(lambda: letters() >= 100, "mail for Alice to pile up")
        wipe()

    def alice_back():
        world.client.start_daemon()

    faults = {
        200: relays[0].kill,
        300: relays[0].start,
        500: bob.kill_daemon,
        700: world.kill_daemon,
        900: wipe_uncollected,
        1000: alice_back,
        1300: lambda: (world.kill_daemon(), alice_back()),
        1600: wipe,
        1800: bob.kill_daemon,
    }
    with proxy_for(*relays) as proxy:
        pair(world, bob, proxy.url)
        sent = []
        for n in range(2000):
            sent.append(bob.send(f"MK-{n} confidential [[say classified]]"))
            faults.get(n, int)()
        assert {bob.final(message)["reply"] for message in sent[::-1]} == {"classified"}
    assert world.last.markers == [f"MK-{n}" for n in range(2000)]
    assert len({one.session for one in world.model.requests}) == 1
    wipe()
    assert len(b"".join(stored)) > 100_000
    for data in (*stored, relays[0].log.read_bytes(), decoded(b"".join(proxy.traffic))):
        assert not re.search(rb"confidential|classified", data)


def test_mail_that_is_forged_altered_replayed_reordered_or_dropped_changes_nothing(world, bob):
    chance, seen = random.Random(1), []

    def meddle(mail):
        junk = []
        for letter in mail:
            data = base64.urlsafe_b64decode(letter["data"] + "==")
            at = chance.randrange(len(data))
            for bad in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], b"[" * 9999):
                junk.append({**letter, "data": base64.b64encode(bad).decode()})
            junk += [{**letter, "id": "other"}, {**letter, "sender": "0" * 64}]
        seen.extend(mail)
        replayed = chance.sample(seen, min(len(seen), 3)) if mail else []  # To either mailbox.
        kept = [letter for letter in mail if chance.random() > 0.15]
        return [{**letter, "receipt": "junk"} for letter in junk[:50] + replayed] + kept[::-1] * 2

    with proxy_for(Relay(world)) as proxy:
        pair(world, bob, proxy.url)
        proxy.meddle = meddle
        sent = [bob.send(f"MK-{n}") for n in range(40)]
        assert {bob.final(message)["state"] for message in sent} == {"answered"}
    assert world.last.markers == [f"MK-{n}" for n in range(40)]
    assert "refused an envelope" in (world.home / "daemon.log").read_text()


def test_mail_waits_for_an_offline_peer_and_late_mail_blocks_nothing(world, bob):
    pair(world, bob, Relay(world).url)
    world.client.stop_daemon()
    bob.configure("[peers]\nkeep = 0.001")
    late = bob.send("MK-late")
    bob.configure("")
    timely = bob.send("MK-timely")
    assert "for alice to collect" in bob.waits_on(timely, "peer")["waiting_on"]["message"]
    world.client.start_daemon()
    assert bob.final(timely)["reply"] == "seen: MK-timely"
    assert bob.final(late)["error"]["code"] in ("expired", "outcome_unknown")


def test_the_sender_is_told_at_the_deadline_whether_it_can_have_run(world, bob):
    pair(world, bob, (relay := Relay(world)).url)
    world.client.stop_daemon()
    bob.client.stop_daemon()
    bob.configure("[peers]\nkeep = 2")
    assert bob.ask("posted")["error"]["code"] == "outcome_unknown"
    relay.kill()
    message = bob.send("never posted")
    assert bob.final(message)["state"] == "expired"
    bob.configure("")
    withdrawn = bob.send("MK-withdrawn")
    bob.waits_on(withdrawn, "relay")
    bob.client.cancel(withdrawn)
    relay.start()
    world.client.start_daemon()
    assert bob.ask("MK-a")["reply"] == "seen: MK-a"


def test_it_works_behind_a_tls_proxy(world, guests):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=relay")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    here = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(here, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (path := world.root / "relay.pem").write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with proxy_for(Relay(world), tls=tls) as proxy:
        assert world.json("relay", "use", proxy.url)["error"]["code"] == "relay_failed"
        world.client.stop_daemon()
        world.cli("daemon", "start", env={"SSL_CERT_FILE": str(path)})
        bob = guests(SSL_CERT_FILE=str(path))
        pair(world, bob, proxy.url)
        assert bob.ask("x" * 2**20)["state"] == "answered"
        until(lambda: bob.client.peers()[0]["reachable"])
