"""Mailboxes and their quotas, the same on either database."""

import secrets
import time
from dataclasses import dataclass

from threadline.relay.databases import Database, Run
from threadline.relay.protocol import MAX_BATCH, MAX_ENVELOPE, Letter, Mailbox, Refusal, Stored

MAIL_TIMEOUT = 7 * 86400
UNUSED_TIMEOUT = 30 * 86400


@dataclass(frozen=True)
class Limits:
    """A relay's quotas."""

    mailboxes: int = 10_000
    letters: int = 1000  # From one sender in one mailbox, so that no sender can crowd another out.
    megabytes: int = 64  # Also from one sender in one mailbox.
    total_megabytes: int = 10_000
    rate: float = 200  # Requests a second for one key, at one relay.


class Mailboxes:
    """Stores each owner's mail, within the quotas."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._db, self._limits = database, limits
        self.counts = {"mailboxes": 0, "letters": 0, "bytes": 0}  # Last sweep's, plus new bytes.

    async def register(self, key: str, mailbox: Mailbox, signed_at: int) -> None:
        async with self._db.transaction(key) as run:
            known = await run("SELECT signed_at FROM mailboxes WHERE key = $1", key)
            if known and known[0][0] > signed_at:  # A replay mustn't let a revoked sender back in.
                raise Refusal(409, "outdated", "The mailbox has a newer list of senders.", 1)
            if not known and await _count_mailboxes(run) >= self._limits.mailboxes:
                raise Refusal(429, "relay_full", "The relay has no room for another mailbox.", 600)
            await run("DELETE FROM mailboxes WHERE key = $1", key)
            await run("INSERT INTO mailboxes VALUES ($1, $2, $3)", key, mailbox.card, signed_at)
            await run("DELETE FROM senders WHERE mailbox = $1", key)
            for sender in set(mailbox.senders):
                await run("INSERT INTO senders VALUES ($1, $2)", key, sender)

    async def card(self, key: str) -> bytes:
        async with self._db.transaction() as run:
            return await _require_mailbox(run, key)

    async def put(self, key: str, sender: str, mail: list[Letter]) -> int:
        """Stores all the letters or none. Returns how many weren't there already."""
        limits, size, new = self._limits, sum(len(letter.data) for letter in mail), 0
        async with self._db.transaction(key) as run:
            pair = "WHERE mailbox = $1 AND sender = $2"
            if not await run(f"SELECT 1 FROM senders {pair}", key, sender):
                await _require_mailbox(run, key)
                raise Refusal(403, "not_a_sender", "That mailbox takes no mail from this key.")
            if self.counts["bytes"] + size > limits.total_megabytes * 2**20:
                raise Refusal(429, "relay_full", "The relay is full.", 60)
            for letter in mail:
                sql = f"DELETE FROM mail {pair} AND id = $3 RETURNING 1"
                new += not await run(sql, key, sender, letter.id)
                await run(
                    "INSERT INTO mail (mailbox, sender, id, receipt, at, size, data)"
                    " VALUES ($1, $2, $3, $4, $5, $6, $7)",
                    *(key, sender, letter.id, secrets.token_hex(8), int(time.time())),
                    *(len(letter.data), letter.data),
                )
            [(count, used)] = await run(f"SELECT count(*), sum(size) FROM mail {pair}", key, sender)
            if count > limits.letters or (used or 0) > limits.megabytes * 2**20:
                raise Refusal(429, "mailbox_full", "This sender's share of the mailbox is full.", 5)
            await self._db.announce(run, key)
            self.counts["bytes"] += size  # Before the commit, for the other posts of its batch.
        return new

    async def take(self, key: str, done: list[str]) -> list[Stored]:
        """Deletes the letters whose receipts are in `done`, and returns the oldest of the rest."""
        async with self._db.transaction(key if done else "") as run:
            for receipt in done:
                await run("DELETE FROM mail WHERE mailbox = $1 AND receipt = $2", key, receipt)
            sql = "SELECT seq, size FROM mail WHERE mailbox = $1 ORDER BY seq LIMIT $2"
            last, room, count = 0, MAX_ENVELOPE, 0
            for seq, size in await run(sql, key, MAX_BATCH):
                if (room := room - size) >= 0:
                    last, count = seq, count + 1
            if not count:
                await _require_mailbox(run, key)
                return []
            sql = "SELECT receipt, sender, id, data FROM mail WHERE mailbox = $1 AND seq <= $2"
            rows = await run(f"{sql} ORDER BY seq LIMIT $3", key, last, count)
        return [Stored(receipt=row[0], sender=row[1], id=row[2], data=row[3]) for row in rows]

    async def check(self) -> None:
        async with self._db.transaction() as run:
            await run("SELECT 1 FROM mailboxes LIMIT 1")

    async def sweep(self) -> None:
        """Deletes old mail and unused mailboxes. An owner registers again at the next fetch."""
        async with self._db.transaction("sweep") as run:
            await run("DELETE FROM mail WHERE at < $1", int(time.time() - MAIL_TIMEOUT))
            unused_since = int((time.time() - UNUSED_TIMEOUT) * 1000)
            await run("DELETE FROM mailboxes WHERE signed_at < $1", unused_since)
            await run("DELETE FROM senders WHERE mailbox NOT IN (SELECT key FROM mailboxes)")
            [(letters, size)] = await run("SELECT count(*), sum(size) FROM mail")
            mailboxes = await _count_mailboxes(run)
        self.counts = {"mailboxes": mailboxes, "letters": letters, "bytes": size or 0}


async def _require_mailbox(run: Run, key: str) -> bytes:
    """Returns the mailbox's card, or refuses the request if there is no such mailbox."""
    if rows := await run("SELECT card FROM mailboxes WHERE key = $1", key):
        return bytes(rows[0][0])
    raise Refusal(404, "no_mailbox", "There is no such mailbox here.")


async def _count_mailboxes(run: Run) -> int:
    return int((await run("SELECT count(*) FROM mailboxes"))[0][0])
