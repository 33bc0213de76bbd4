-- Times are Unix seconds. Columns marked JSON hold the model of that name in threadline.core.

CREATE TABLE agents (
    name    TEXT PRIMARY KEY,
    profile TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE threads (
    id           TEXT PRIMARY KEY,
    name         TEXT UNIQUE,
    agent        TEXT,
    profile      TEXT NOT NULL, -- JSON
    worktree     TEXT,          -- JSON
    folder       TEXT AS (
        coalesce(json_extract(worktree, '$.source'), json_extract(profile, '$.folder'))
    ) STORED,
    title        TEXT NOT NULL,
    title_source TEXT NOT NULL,
    titled_at    INTEGER NOT NULL,
    opener       TEXT NOT NULL,
    origin       TEXT NOT NULL,
    handle       TEXT,
    remote       TEXT,          -- JSON
    root         TEXT NOT NULL,
    parent       TEXT REFERENCES threads ON DELETE SET NULL,
    delegated    INTEGER NOT NULL,
    state        TEXT NOT NULL,
    changes      TEXT NOT NULL, -- JSON
    archived     INTEGER NOT NULL,
    pinned       INTEGER NOT NULL,
    created_at   REAL NOT NULL,
    updated_at   REAL NOT NULL,
    brief        TEXT,
    result       TEXT
) STRICT;
CREATE INDEX threads_by_parent ON threads (parent);
CREATE UNIQUE INDEX threads_by_opener ON threads (opener, handle);
CREATE INDEX threads_by_origin ON threads (origin);
CREATE INDEX threads_to_complete ON threads (id)
    WHERE state = 'completing' OR (state = 'active' AND delegated);
CREATE INDEX threads_by_time ON threads (updated_at);
CREATE INDEX threads_by_folder ON threads (folder, updated_at);
CREATE INDEX threads_by_agent ON threads (agent);
CREATE INDEX threads_current ON threads (updated_at) WHERE NOT archived;
CREATE INDEX threads_to_archive ON threads (updated_at)
    WHERE NOT archived AND NOT pinned AND name IS NULL;

CREATE TABLE resume_entries (
    thread  TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    live    INTEGER NOT NULL, -- It has a process or a turn, so the daemon must attend to it.
    entry   TEXT NOT NULL,    -- JSON
    session TEXT AS (json_extract(entry, '$.session_id'))
) STRICT;
CREATE INDEX resume_entries_by_session ON resume_entries (session);
CREATE INDEX resume_entries_live ON resume_entries (thread) WHERE live;

CREATE TABLE messages (
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
    id              TEXT NOT NULL UNIQUE,
    thread          TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    sender          TEXT NOT NULL,
    kind            TEXT NOT NULL,
    in_reply_to     TEXT,
    hops            INTEGER NOT NULL,
    awaited         INTEGER NOT NULL,
    returned_as     TEXT,
    offered         TEXT,
    key             TEXT,
    retry_of        TEXT,
    state           TEXT NOT NULL,
    route           TEXT,
    session_id      TEXT,
    turn            TEXT,
    carrier         TEXT,
    history_rebuilt INTEGER NOT NULL,
    waiting_on      TEXT,          -- JSON
    error           TEXT,          -- JSON
    cost            TEXT,          -- JSON
    denied          TEXT NOT NULL, -- JSON
    unread          INTEGER NOT NULL,
    created_at      REAL NOT NULL,
    updated_at      REAL NOT NULL,
    needs_input     INTEGER NOT NULL,
    direct          INTEGER NOT NULL,
    artifacts       TEXT NOT NULL, -- JSON
    parts           TEXT,          -- JSON
    metadata        TEXT,          -- a JSON object
    reply           TEXT,
    text            TEXT NOT NULL,
    UNIQUE (sender, key)
) STRICT;
CREATE INDEX messages_by_thread ON messages (thread, seq);
CREATE INDEX messages_queued ON messages (thread, seq) WHERE state = 'queued';
CREATE INDEX messages_awaited_by ON messages (sender) WHERE awaited;
CREATE INDEX messages_awaited_in ON messages (thread) WHERE awaited;
CREATE INDEX messages_open_in ON messages (thread, seq)
    WHERE state IN ('held', 'queued', 'sent', 'delivered');
CREATE INDEX messages_open_from ON messages (sender)
    WHERE state IN ('held', 'queued', 'sent', 'delivered');
CREATE INDEX messages_unread ON messages (thread) WHERE unread;

CREATE VIRTUAL TABLE message_words USING fts5 (
    text, reply, content = messages, content_rowid = seq
);
CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
    INSERT INTO message_words (rowid, text, reply) VALUES (new.seq, new.text, new.reply);
END;
CREATE TRIGGER message_answered AFTER UPDATE OF reply ON messages BEGIN
    INSERT INTO message_words (message_words, rowid, text, reply)
        VALUES ('delete', old.seq, old.text, old.reply);
    INSERT INTO message_words (rowid, text, reply) VALUES (new.seq, new.text, new.reply);
END;
CREATE TRIGGER message_deleted AFTER DELETE ON messages BEGIN
    INSERT INTO message_words (message_words, rowid, text, reply)
        VALUES ('delete', old.seq, old.text, old.reply);
END;

-- What a headless agent said that no message asked for, as when a background task ended.
CREATE TABLE remarks (
    seq    INTEGER PRIMARY KEY,
    thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    at     REAL NOT NULL,
    cost   TEXT, -- JSON
    unread INTEGER NOT NULL,
    text   TEXT NOT NULL
) STRICT;
CREATE INDEX remarks_by_thread ON remarks (thread);

-- Stretches of changes: each turn's, and with no turn those that make up the thread's own.
CREATE TABLE changes (
    seq    INTEGER PRIMARY KEY,
    thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    turn   TEXT,
    diff   TEXT NOT NULL, -- JSON
    patch  BLOB NOT NULL  -- Its files' patches, one after another.
) STRICT;
CREATE INDEX changes_by_turn ON changes (thread, turn);

-- Dollars, by "tree THREAD", "day DATE" or "peer PEER DATE"; messages, by "rate PEER HOUR";
-- bytes, by "files PEER DATE". Deleting a thread gives none back.
CREATE TABLE budgets (
    scope   TEXT PRIMARY KEY,
    spent   REAL NOT NULL,
    allowed REAL NOT NULL -- 0 for the configured limit
) STRICT;

CREATE TABLE approvals (
    id         TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    thread     TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    message    TEXT,
    request    TEXT NOT NULL,
    tool       TEXT NOT NULL,
    detail     TEXT NOT NULL,
    input      TEXT NOT NULL, -- a JSON object
    rules      TEXT NOT NULL, -- a JSON list
    state      TEXT NOT NULL,
    always     INTEGER NOT NULL,
    note       TEXT,
    open       INTEGER NOT NULL,
    created_at REAL NOT NULL,
    expires_at REAL NOT NULL
) STRICT;
CREATE INDEX approvals_by_thread ON approvals (thread, open);
CREATE INDEX approvals_pending ON approvals (created_at) WHERE state = 'pending';

-- What the owner allowed for good, with approve --always.
CREATE TABLE rules (
    thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    rule   TEXT NOT NULL,
    PRIMARY KEY (thread, rule)
) STRICT;

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT
) STRICT;

CREATE TABLE invitations (
    name       TEXT PRIMARY KEY,
    ticket     TEXT NOT NULL,
    trust      TEXT NOT NULL, -- JSON
    expires_at REAL NOT NULL
) STRICT;

CREATE TABLE peers (
    id        TEXT PRIMARY KEY,
    name      TEXT UNIQUE,
    via       TEXT NOT NULL,
    state     TEXT NOT NULL,
    trust     TEXT NOT NULL, -- JSON
    key       TEXT NOT NULL,
    card      BLOB NOT NULL,
    relay     TEXT NOT NULL,
    link      TEXT NOT NULL,
    code      TEXT,
    offers    TEXT NOT NULL, -- a JSON object
    announced TEXT NOT NULL,
    written   INTEGER NOT NULL,
    tried     INTEGER NOT NULL,
    confirmed INTEGER NOT NULL,
    received  INTEGER NOT NULL,
    heard_at  REAL
) STRICT;
CREATE INDEX peers_by_key ON peers (key);

CREATE TABLE outsiders (
    name   TEXT PRIMARY KEY,
    url    TEXT NOT NULL UNIQUE,
    token  TEXT,
    origin TEXT NOT NULL
) STRICT;

-- An A2A task has its first message's id. Each later message is in reply to the one before.
CREATE TABLE tasks (
    id           TEXT PRIMARY KEY,
    client       TEXT NOT NULL,
    agent        TEXT NOT NULL,
    context      TEXT NOT NULL,
    thread       TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    latest       TEXT NOT NULL,
    dismissed_at REAL -- When it was cancelled while it waited for input.
) STRICT;
CREATE INDEX tasks_by_client ON tasks (client, agent, context);
CREATE INDEX tasks_by_thread ON tasks (thread);

CREATE TABLE pushes (
    task          TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    id            TEXT NOT NULL,
    url           TEXT NOT NULL,
    token         TEXT NOT NULL,
    scheme        TEXT NOT NULL,
    credentials   TEXT NOT NULL,
    legacy        INTEGER NOT NULL,
    after         INTEGER, -- Its place in the journal, until it has told of the task's end.
    PRIMARY KEY (task, id)
) STRICT;
CREATE INDEX pushes_pending ON pushes (task) WHERE after NOT NULL;

-- Frames for peers, until they confirm them.
CREATE TABLE outbox (
    peer     TEXT NOT NULL,
    place    INTEGER NOT NULL,
    message  TEXT UNIQUE,
    deadline REAL,
    body     BLOB NOT NULL,
    PRIMARY KEY (peer, place)
) STRICT;
CREATE INDEX outbox_by_deadline ON outbox (deadline) WHERE deadline NOT NULL;

-- How far each follower of the journal has read.
CREATE TABLE followers (
    name TEXT PRIMARY KEY,
    seq  INTEGER NOT NULL
) STRICT;

-- The journal: what happened, in order. It is written in the same commit as the change itself.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    at      REAL NOT NULL,
    thread  TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    message TEXT,
    kind    TEXT NOT NULL,
    data    TEXT NOT NULL -- a JSON object
) STRICT;
CREATE INDEX events_by_thread ON events (thread, seq);
