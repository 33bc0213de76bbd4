-- An audit's records are in its folder. This says what that folder must hold. It outlives its thread.
CREATE TABLE audits (
    id          TEXT PRIMARY KEY,
    thread      TEXT NOT NULL,
    thread_name TEXT,
    project     TEXT NOT NULL,
    origin      TEXT NOT NULL,
    access      TEXT NOT NULL,
    task        TEXT NOT NULL,
    key         TEXT UNIQUE,
    end_key     TEXT UNIQUE,
    current     INTEGER NOT NULL,
    started_at  REAL NOT NULL,
    active_at   REAL NOT NULL,
    ended_at    REAL,
    summary     TEXT NOT NULL,
    records     INTEGER NOT NULL,
    digest      TEXT NOT NULL,
    size        INTEGER NOT NULL,
    pending     BLOB,
    corrections TEXT NOT NULL, -- a JSON list
    anomalies   TEXT NOT NULL, -- a JSON list
    watched     TEXT NOT NULL  -- JSON
) STRICT;
CREATE UNIQUE INDEX audits_current ON audits (thread) WHERE current;
CREATE INDEX audits_by_thread ON audits (thread);
CREATE INDEX audits_by_project ON audits (project);
CREATE INDEX audits_by_time ON audits (active_at);
CREATE INDEX audits_pending ON audits (id) WHERE pending NOT NULL;

-- The facts on each branch of each Memoir store, as last seen. It is only a copy.
CREATE TABLE memory_copies (
    store  TEXT NOT NULL,
    branch TEXT NOT NULL,
    count  INTEGER NOT NULL,
    facts  TEXT NOT NULL, -- a JSON object
    PRIMARY KEY (store, branch)
) STRICT;

-- Where each thread stood when its latest turn began.
CREATE TABLE memory_sites (
    thread TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    turn   TEXT NOT NULL,
    site   TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE captures (
    seq      INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE, -- Its turn's.
    thread   TEXT REFERENCES threads ON DELETE SET NULL,
    site     TEXT NOT NULL, -- JSON
    store    TEXT AS (json_extract(site, '$.store')),
    token    TEXT NOT NULL,
    state    TEXT NOT NULL,
    error    TEXT,          -- JSON
    cost     TEXT,          -- JSON
    writing  TEXT,          -- JSON
    writes   TEXT NOT NULL, -- a JSON list
    asked_at REAL NOT NULL,
    ended_at REAL,
    text     TEXT NOT NULL
) STRICT;
CREATE INDEX captures_by_store ON captures (store);
CREATE INDEX captures_by_thread ON captures (thread);
CREATE INDEX captures_due ON captures (store) WHERE ended_at IS NULL;
