"""The queries for the artifacts of a message that hasn't ended."""

from pydantic import TypeAdapter

from threadline.core.models import Message
from threadline.core.parts import Artifact, with_chunks
from threadline.store.journal import Queries

_ARTIFACTS = TypeAdapter(list[Artifact])


class ArtifactStore(Queries):
    """Keeps each chunk in a row of its own, so that adding one doesn't rewrite the others."""

    def add(self, message: str, chunk: Artifact, *, append: bool) -> None:
        """A chunk that replaces its artifact takes the place of that artifact's first row."""
        sql = "DELETE FROM artifact_chunks WHERE message = ? AND artifact = ? RETURNING seq"
        place = None if append else min(self._db.column(sql, message, chunk.id), default=None)
        values = place, message, chunk.id, append, chunk.model_dump_json(exclude_defaults=True)
        self._db.run("INSERT INTO artifact_chunks VALUES (?, ?, ?, ?, ?)", *values)

    def has(self, message: str, artifact: str) -> bool:
        sql = "SELECT 1 FROM artifact_chunks WHERE message = ? AND artifact = ? LIMIT 1"
        is_begun = bool(self._db.run(sql, message, artifact))
        return is_begun or any(one.id == artifact for one in self._assembled(message))

    def so_far(self, message: Message) -> list[Artifact]:
        """Only a delivered message gets chunks, so the others need no query."""
        chunks = self._chunks(message.id) if message.state == "delivered" else []
        return with_chunks(message.artifacts, chunks)

    def assemble(self, message: str) -> None:
        """Moves the chunks into their message. Call this in the commit that ends the message."""
        if chunks := self._chunks(message):
            artifacts = with_chunks(self._assembled(message), chunks)
            stored = _ARTIFACTS.dump_json(artifacts, exclude_defaults=True).decode()
            self._db.update("messages", message, {"artifacts": stored})
            self._db.run("DELETE FROM artifact_chunks WHERE message = ?", message)

    def _assembled(self, message: str) -> list[Artifact]:
        sql = "SELECT artifacts FROM messages WHERE id = ?"
        return _ARTIFACTS.validate_json(self._db.value(sql, message) or "[]")

    def _chunks(self, message: str) -> list[tuple[Artifact, bool]]:
        sql = "SELECT chunk, append FROM artifact_chunks WHERE message = ? ORDER BY seq"
        rows = self._db.rows(sql, message)
        return [(Artifact.model_validate_json(chunk), append) for chunk, append in rows]
