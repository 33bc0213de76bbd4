"""What a word of a search asks of a thread."""

import re

from threadline.store.tables import Tables

COMMON, LATEST = 2000, 10_000  # Messages with the word.
SHORTEST_PREFIX = 3  # A shorter one starts too many words to gather.

_TITLE = r"title LIKE ? ESCAPE '\' OR name LIKE ? ESCAPE '\'"
_MATCHES = "SELECT rowid FROM message_words WHERE message_words MATCH ?"
_OWN = "SELECT 1 FROM messages INDEXED BY messages_by_thread WHERE thread = threads.id"


def condition(tables: Tables, word: str) -> tuple[str, list[object]]:
    """It is in the title or the name, or starts a word in one of the messages."""
    like = "%{}%".format(re.sub(r"([%_\\])", r"\\\1", word))
    whole = '"{}"'.format(word.replace('"', '""'))
    last = "".join(re.findall(r"[^\W_]+", word)[-1:])
    start = f"{whole}*" if len(last) >= SHORTEST_PREFIX or not last.isascii() else whole
    latest = f"SELECT count(*), min(rowid) FROM ({_MATCHES} ORDER BY rowid DESC LIMIT {LATEST})"
    [(count, oldest)] = tables.run(latest, whole)
    if count < COMMON:
        sql = (
            f"rowid IN (SELECT rowid FROM threads INDEXED BY threads_by_title WHERE {_TITLE} UNION"
            f" SELECT threads.rowid FROM messages JOIN threads ON threads.id = thread"
            f" WHERE seq IN ({_MATCHES}))"
        )
        return sql, [like, like, start]
    # The latest threads are asked in turn. SQLite gathers each list only when it comes to it.
    asks = [
        f"EXISTS ({_OWN} AND seq {side} {oldest} AND +seq IN ({_MATCHES} AND rowid {side} {oldest}))"
        for side in (">=", ">=", "<")
    ]
    return f"({_TITLE} OR {' OR '.join(asks)})", [like, like, whole, start, start]
