"""Turns the words of a search into conditions on a thread."""

import re

from threadline.store.database import Database

COMMON = 2000  # Messages with the word.
EVERYWHERE = 200_000
RECENT = 50_000  # Messages.
SHORTEST_PREFIX = 3  # A shorter prefix starts too many words to gather.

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


def conditions(db: Database, words: list[str]) -> list[tuple[str, list[object]]]:
    """Returns SQL and its values. The most expensive filter is last, where few threads reach it."""
    asked = (_condition(db, word) for word in words)
    return sorted(asked, key=lambda one: one[0] == _EVERYWHERE)


def _condition(db: Database, word: str) -> tuple[str, list[object]]:
    """The word is in the title or the name, or starts a word in one of the messages."""

    def reaches(count: int, match: str) -> bool:
        return bool(db.run(f"{_MATCHES} LIMIT 1 OFFSET {count - 1}", match))

    like = "%{}%".format(re.sub(r"([%_\\])", r"\\\1", word))
    whole = '"{}"'.format(word.replace('"', '""'))
    last = "".join(re.findall(r"[^\W_]+", word)[-1:])
    start = f"{whole}*" if len(last) >= SHORTEST_PREFIX or not last.isascii() else whole
    if last.isascii() and reaches(EVERYWHERE, whole):
        cut, letters = db.run("SELECT max(seq) FROM messages")[0][0] - RECENT, f"%{last}%"
        return _EVERYWHERE, [like, like, cut, whole, cut, whole, letters, letters, start]
    common = reaches(COMMON, whole) or reaches(COMMON, start)
    return _COMMON if common else _RARE, [like, like, start]
