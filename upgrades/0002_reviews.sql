CREATE TABLE reviews (
    id         TEXT PRIMARY KEY,
    thread     TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    key        TEXT UNIQUE,
    scope      TEXT NOT NULL, -- JSON
    state      TEXT NOT NULL,
    error      TEXT,          -- JSON
    diff       TEXT NOT NULL, -- JSON
    round      INTEGER,
    notes      TEXT NOT NULL,
    message    TEXT,
    created_at REAL NOT NULL,
    ends_at    REAL NOT NULL, -- When it will expire, or when it ended.
    UNIQUE (thread, round)
) STRICT;
CREATE UNIQUE INDEX reviews_under_way ON reviews (thread) WHERE state IN ('waiting', 'open');

-- The frozen patch of each file of an open review, by its place in the review's diff.
CREATE TABLE review_patches (
    review TEXT NOT NULL REFERENCES reviews ON DELETE CASCADE,
    file   INTEGER NOT NULL,
    patch  BLOB NOT NULL,
    PRIMARY KEY (review, file)
) STRICT;

CREATE TABLE findings (
    id       TEXT PRIMARY KEY,
    thread   TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    review   TEXT NOT NULL REFERENCES reviews ON DELETE CASCADE,
    round    INTEGER,
    state    TEXT NOT NULL,
    reason   TEXT,
    path     TEXT NOT NULL,
    side     TEXT NOT NULL,
    anchor   TEXT NOT NULL, -- JSON
    placed   TEXT,          -- JSON
    category TEXT NOT NULL,
    severity TEXT NOT NULL,
    comment  TEXT NOT NULL
) STRICT;
CREATE INDEX findings_by_thread ON findings (thread, state);
CREATE INDEX findings_by_review ON findings (review);
