"""Turns the words of a search into conditions on a thread, and finds the messages that match."""

import re

from threadline.store.database import Database

Condition = tuple[str, list[object]]  # SQL, and its values.

COMMON = 2000  # Messages with the word.
EVERYWHERE = 200_000
RECENT = 50_000  # Messages.
SHORTEST_PREFIX = 3  # A shorter prefix starts too many words to gather.
SHORTEST_ID = 4  # Fewer characters would start the ids of unrelated threads.

_LIKE = r"LIKE ? ESCAPE '\'"
_FOLDER_NAME = "substr(folder, length(rtrim(folder, replace(folder, '/', ''))) + 1)"
_MATCHES = "SELECT rowid FROM message_words WHERE message_words MATCH ?"
_SAID = "EXISTS (SELECT 1 FROM messages INDEXED BY messages_by_thread WHERE thread = threads.id AND"
# From the matches to their threads.
_RARE = f"id IN (SELECT thread FROM messages WHERE seq IN ({_MATCHES}))"
# From the latest threads to their messages, until enough fit.
_COMMON = f"{_SAID} +seq IN ({_MATCHES}))"
# The same, but gathering every match is put off: first the whole word is looked for, among the
# recent matches or message by message. Then a message needs its letters, or some with accents.
_EVERYWHERE = (
    f"{_SAID} iif(seq > ?, seq IN ({_MATCHES} AND rowid > ?),"
    f" EXISTS ({_MATCHES} AND rowid = seq))) OR {_SAID} iif(text LIKE ? OR reply LIKE ?"
    f" OR text || ifnull(reply, '') GLOB '*[^\t-~]*', seq IN ({_MATCHES}), false))"
)


def conditions(db: Database, words: list[str]) -> list[Condition]:
    """The most expensive filter is last, where few threads reach it."""
    asked = [(_in_labels(word), _in_messages(db, word)) for word in words]
    asked.sort(key=lambda pair: pair[1][0] == _EVERYWHERE)
    return [(f"({label[0]} OR {said[0]})", [*label[1], *said[1]]) for label, said in asked]


def matching_messages(db: Database, words: list[str], threads: set[str]) -> dict[str, str]:
    """Each thread's newest message with all of the words, or else with any."""
    newest = f"{_MATCHES} ORDER BY rowid DESC LIMIT {RECENT}"
    sql = f"SELECT thread, id FROM ({newest}) AS found CROSS JOIN messages ON seq = found.rowid"
    found: dict[str, str] = {}
    for match in dict.fromkeys(one.join(map(_as_start, words)) for one in (" AND ", " OR ")):
        for thread, message in db.rows(sql, match) if words else ():
            if thread in threads:
                found.setdefault(thread, message)
            if len(found) == len(threads):
                return found
    return found


def _in_labels(word: str) -> Condition:
    """The word is in what a list shows of the thread. Only a word with a / is sought in paths."""
    text = re.sub(r"([%_\\])", r"\\\1", word)
    inside, start = f"%{text}%", f"t-{text.lower().removeprefix('t-')}%"
    tests = {f"{column} {_LIKE}": inside for column in ("title", "name", "agent")}
    tests[f"origin IN (SELECT id FROM peers WHERE name {_LIKE})"] = inside
    if "/" in word:
        tests[f"folder || '/' {_LIKE}"] = f"%{text.removeprefix('~')}%"
    else:
        tests[f"{_FOLDER_NAME} {_LIKE}"] = inside
    if len(word) >= SHORTEST_ID:
        tests[f"id {_LIKE}"] = start
    return " OR ".join(tests), list(tests.values())


def _in_messages(db: Database, word: str) -> Condition:
    """The word starts a word in one of the thread's messages."""

    def reaches(count: int, match: str) -> bool:
        return bool(db.run(f"{_MATCHES} LIMIT 1 OFFSET {count - 1}", match))

    whole, start, last = _as_whole(word), _as_start(word), _last_part(word)
    if last.isascii() and reaches(EVERYWHERE, whole):
        cut, letters = db.run("SELECT max(seq) FROM messages")[0][0] - RECENT, f"%{last}%"
        return _EVERYWHERE, [cut, whole, cut, whole, letters, letters, start]
    common = reaches(COMMON, whole) or reaches(COMMON, start)
    return _COMMON if common else _RARE, [start]


def _as_whole(word: str) -> str:
    return '"{}"'.format(word.replace('"', '""'))


def _as_start(word: str) -> str:
    last = _last_part(word)
    return _as_whole(word) + ("*" if len(last) >= SHORTEST_PREFIX or not last.isascii() else "")


def _last_part(word: str) -> str:
    return "".join(re.findall(r"[^\W_]+", word)[-1:])
