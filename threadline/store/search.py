"""What a word of a search asks of a thread."""

import re

from threadline.store.tables import Tables

COMMON = 2000  # Messages with the word.
SHORTEST_PREFIX = 3  # A shorter one starts too many words to gather.

_TITLE = r"title LIKE ? ESCAPE '\' OR name LIKE ? ESCAPE '\'"
_MATCHES = "SELECT rowid FROM message_words WHERE message_words MATCH ?"
# From the matches to their threads; or from the latest threads to their messages, until enough fit.
_RARE = (
    f"rowid IN (SELECT rowid FROM threads INDEXED BY threads_by_title WHERE {_TITLE} UNION SELECT"
    f" threads.rowid FROM messages JOIN threads ON threads.id = thread WHERE seq IN ({_MATCHES}))"
)
_COMMON = (
    f"({_TITLE} OR EXISTS (SELECT 1 FROM messages INDEXED BY messages_by_thread"
    f" WHERE thread = threads.id AND +seq IN ({_MATCHES})))"
)


def condition(tables: Tables, word: str) -> tuple[str, list[object]]:
    """It is in the title or the name, or starts a word in one of the messages."""
    like = "%{}%".format(re.sub(r"([%_\\])", r"\\\1", word))
    whole = '"{}"'.format(word.replace('"', '""'))
    last = "".join(re.findall(r"[^\W_]+", word)[-1:])
    start = f"{whole}*" if len(last) >= SHORTEST_PREFIX or not last.isascii() else whole
    common = len(tables.run(f"{_MATCHES} LIMIT {COMMON}", whole)) == COMMON
    return _COMMON if common else _RARE, [like, like, start]
