"""The queries for single values that the daemon keeps, such as the relay's address."""

from threadline.store.journal import Queries


class SettingStore(Queries):
    """Stores text by name."""

    def get(self, name: str) -> str | None:
        return next(iter(self._db.column("SELECT value FROM settings WHERE name = ?", name)), None)

    def save(self, name: str, value: str | None) -> None:
        self._db.run("REPLACE INTO settings VALUES (?, ?)", name, value)
