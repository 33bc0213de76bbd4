"""Turns the words of a search into conditions on a thread, and finds the messages that match."""

import json
import re
from collections.abc import Iterator

from threadline.store.database import Database

Condition = tuple[str, list[object]]  # SQL, and its values.

MAX_WORDS = 20
COMMON = 2000  # Messages with the word.
EVERYWHERE = 200_000
RECENT = 50_000  # Messages.
SHORTEST_PREFIX = 3  # A shorter prefix starts too many words to gather.
SHORTEST_ID = 4  # Fewer characters would start the ids of unrelated threads.

_TITLE = r"title LIKE ? ESCAPE '\' OR name LIKE ? ESCAPE '\'"
_MATCHES = "SELECT rowid FROM message_words WHERE message_words MATCH ?"
_SAID = "EXISTS (SELECT 1 FROM messages INDEXED BY messages_by_thread WHERE thread = threads.id AND"
# From the matches to their threads.
_RARE = (
    f"rowid IN (SELECT rowid FROM threads INDEXED BY threads_by_title WHERE {_TITLE} UNION SELECT"
    f" threads.rowid FROM messages JOIN threads ON threads.id = thread WHERE seq IN ({_MATCHES}))"
)
# From the latest threads to their messages, until enough fit.
_COMMON = f"({_TITLE} OR {_SAID} +seq IN ({_MATCHES})))"
# The same, but gathering every match is put off: first the whole word is looked for, among the
# recent matches or message by message. Then a message needs its letters, or some with accents.
_EVERYWHERE = (
    f"({_TITLE} OR {_SAID} iif(seq > ?, seq IN ({_MATCHES} AND rowid > ?),"
    f" EXISTS ({_MATCHES} AND rowid = seq))) OR {_SAID} iif(text LIKE ? OR reply LIKE ?"
    f" OR text || ifnull(reply, '') GLOB '*[^\t-~]*', seq IN ({_MATCHES}), false)))"
)


def conditions(db: Database, words: list[str]) -> list[Condition]:
    """The most expensive filter is last, where few threads reach it."""
    asked = [[*_in_labels(db, word), _in_text(db, word)] for word in words]
    asked.sort(key=lambda tests: tests[-1][0] == _EVERYWHERE)
    return [_any_of(tests) for tests in asked]


def matching_messages(db: Database, words: list[str], threads: set[str]) -> dict[str, str]:
    """Each thread's newest message with all of the words, or else with any."""
    newest = f"{_MATCHES} ORDER BY rowid DESC LIMIT {RECENT}"
    sql = f"SELECT thread, id FROM ({newest}) AS found CROSS JOIN messages ON seq = found.rowid"
    found: dict[str, str] = {}
    for match in dict.fromkeys(one.join(map(_as_start, words)) for one in (" AND ", " OR ")):
        for thread, message in db.rows(sql, match) if words and threads else ():
            if thread in threads:
                found.setdefault(thread, message)
            if len(found) == len(threads):
                return found
    return found


def _any_of(tests: list[Condition]) -> Condition:
    return f"({' OR '.join(sql for sql, _ in tests)})", [one for _, given in tests for one in given]


def _in_labels(db: Database, word: str) -> Iterator[Condition]:
    """The word starts the id, or is in the name of the agent, the peer or the folder.

    Few values differ among many threads, so the values are searched, and not the threads.
    """

    def distinct(column: str) -> list[str]:
        """Jumps through the index from value to value. DISTINCT would visit every thread."""
        least = f"SELECT min({column}) FROM threads"
        so_far = "FROM found WHERE one NOT NULL"
        steps = f"{least} UNION ALL SELECT ({least} WHERE {column} > one) {so_far}"
        return db.column(f"WITH RECURSIVE found(one) AS ({steps}) SELECT one {so_far}")

    def has_word(folder: str) -> bool:
        if "/" in word:
            return word.removeprefix("~") in f"{folder}/"
        return word in folder.rpartition("/")[2]

    word, peers = word.lower(), db.rows("SELECT id, name FROM peers WHERE name NOT NULL")
    start = f"t-{word.removeprefix('t-')}"
    by_id = db.column("SELECT id FROM threads WHERE id >= ?1 AND id < ?1 || '~' LIMIT 100", start)
    for column, values in {
        "id": by_id if len(word) >= SHORTEST_ID else [],
        "agent": [agent for agent in distinct("agent") if word in agent.lower()],
        "origin": [peer for peer, name in peers if word in name],
        "folder": [folder for folder in distinct("folder") if has_word(folder.lower())],
    }.items():
        if values:
            yield f"{column} IN (SELECT value FROM json_each(?))", [json.dumps(values)]


def _in_text(db: Database, word: str) -> Condition:
    """The word is in the title or the name, or starts a word in one of the messages."""

    def reaches(count: int, match: str) -> bool:
        return bool(db.run(f"{_MATCHES} LIMIT 1 OFFSET {count - 1}", match))

    like = "%{}%".format(re.sub(r"([%_\\])", r"\\\1", word))
    whole, start, last = _as_whole(word), _as_start(word), _last_part(word)
    if last.isascii() and reaches(EVERYWHERE, whole):
        cut, letters = db.run("SELECT max(seq) FROM messages")[0][0] - RECENT, f"%{last}%"
        return _EVERYWHERE, [like, like, cut, whole, cut, whole, letters, letters, start]
    common = reaches(COMMON, whole) or reaches(COMMON, start)
    return _COMMON if common else _RARE, [like, like, start]


def _as_whole(word: str) -> str:
    return '"{}"'.format(word.replace('"', '""'))


def _as_start(word: str) -> str:
    last = _last_part(word)
    return _as_whole(word) + ("*" if len(last) >= SHORTEST_PREFIX or not last.isascii() else "")


def _last_part(word: str) -> str:
    return "".join(re.findall(r"[^\W_]+", word)[-1:])
