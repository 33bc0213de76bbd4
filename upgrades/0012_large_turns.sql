-- The artifacts of a running message. They move into messages.artifacts when it ends.
CREATE TABLE artifact_chunks (
    seq      INTEGER PRIMARY KEY,
    message  TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    artifact TEXT NOT NULL,
    append   INTEGER NOT NULL,
    chunk    TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX artifact_chunks_by_message ON artifact_chunks (message, artifact);
