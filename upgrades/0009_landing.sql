ALTER TABLE messages ADD COLUMN check_result TEXT; -- JSON

CREATE TABLE checkpoints (
    seq      INTEGER PRIMARY KEY,
    thread   TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    turn     TEXT,
    snapshot TEXT NOT NULL, -- JSON
    base     TEXT
) STRICT;
CREATE INDEX checkpoints_by_thread ON checkpoints (thread);

-- These outlive their threads.
CREATE TABLE kept_worktrees (
    id         TEXT PRIMARY KEY,
    thread     TEXT NOT NULL,
    name       TEXT,
    worktree   TEXT NOT NULL, -- JSON
    saved      TEXT,
    at         REAL NOT NULL
) STRICT;

CREATE INDEX threads_by_worktree ON threads (json_extract(worktree, '$.path'))
    WHERE worktree NOT NULL;

-- What was remembered on a worktree's branch, until that is merged. No content means forgotten.
CREATE TABLE memory_changes (
    store   TEXT NOT NULL,
    branch  TEXT NOT NULL,
    path    TEXT NOT NULL,
    content TEXT,
    PRIMARY KEY (store, branch, path)
) STRICT;
REPLACE INTO memory_changes
    SELECT store, json_extract(site, '$.branch'), json_extract(value, '$.path'),
        json_extract(value, '$.content')
    FROM captures, json_each(writes) WHERE json_extract(site, '$.source') NOT NULL ORDER BY seq;
ALTER TABLE captures ADD COLUMN merged_from TEXT;
