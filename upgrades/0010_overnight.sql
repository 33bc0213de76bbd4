ALTER TABLE agents ADD COLUMN about TEXT;
ALTER TABLE agents ADD COLUMN max_running INTEGER;

ALTER TABLE messages ADD COLUMN after TEXT NOT NULL DEFAULT '[]'; -- JSON
ALTER TABLE messages ADD COLUMN approval TEXT;
ALTER TABLE messages ADD COLUMN due_at REAL;
ALTER TABLE messages ADD COLUMN deferred INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_deferred ON messages (thread, seq) WHERE deferred;

ALTER TABLE approvals ADD COLUMN granted_for TEXT;

-- One row for each charge. The rows outlive their threads, as the budgets do.
CREATE TABLE charges (
    at     REAL NOT NULL,
    thread TEXT,
    agent  TEXT,
    peer   TEXT,
    cost   TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX charges_by_time ON charges (at);

INSERT INTO charges
SELECT at, threads.id, agent, nullif(origin, 'owner'), cost FROM (
    SELECT thread, updated_at AS at, cost FROM messages
    UNION ALL SELECT thread, at, cost FROM remarks
    UNION ALL SELECT thread, ended_at, cost FROM captures
) LEFT JOIN threads ON threads.id = thread
WHERE cost NOT NULL AND at NOT NULL AND json_extract(location, '$.via') IS NULL;

-- What needs the owner. A row is written, and deleted, in the commit of the change itself.
CREATE TABLE inbox (
    id      TEXT PRIMARY KEY,
    kind    TEXT NOT NULL,
    thread  TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    message TEXT,
    text    TEXT NOT NULL,
    remedy  TEXT NOT NULL,
    at      REAL NOT NULL,
    event   INTEGER,
    parent  TEXT
) STRICT;
CREATE INDEX inbox_by_thread ON inbox (thread);

-- The inbox starts with what is still open, and with the outcomes that the owner hasn't read.
INSERT INTO inbox (id, kind, thread, message, text, remedy, at)
SELECT id, 'approval', thread, message, 'Waits for your permission: ' || tool || ' ' || detail,
    'threadline approve ' || id, created_at
FROM approvals WHERE state = 'pending'
UNION ALL
SELECT id, 'denied', thread, message,
    'Denied, because nobody answered in time: ' || tool || ' ' || detail,
    'threadline approve ' || id, expires_at
FROM approvals
WHERE state = 'expired' AND kind = 'tool' AND message IN (SELECT id FROM messages WHERE unread)
UNION ALL
SELECT m.id, iif(needs_input, 'question', 'failed'), thread, m.id,
    iif(needs_input, substr(reply, -500), coalesce(json_extract(error, '$.message'), '')),
    iif(needs_input, 'threadline send ' || coalesce(name, thread) || ' ANSWER',
        'threadline retry ' || m.id),
    m.updated_at
FROM messages AS m JOIN threads ON threads.id = thread
WHERE unread AND NOT archived AND sender = 'owner' AND (needs_input OR m.state = 'failed')
    AND seq = (SELECT max(seq) FROM messages WHERE thread = m.thread)
UNION ALL
SELECT 'i-' || lower(hex(randomblob(5))), iif(code LIKE '%limit', 'limit', 'stuck'), thread, NULL,
    json_extract(work, '$.waiting_on.message'),
    iif(code LIKE '%limit' OR code = 'login', 'threadline continue ', 'threadline show ')
        || coalesce(name, thread),
    updated_at
FROM (SELECT *, json_extract(work, '$.waiting_on.code') AS code FROM resume_entries WHERE live)
    JOIN threads ON id = thread
WHERE code IN (
    'hop_limit', 'cost_limit', 'usage_limit', 'login', 'trust', 'no_hooks', 'inbox',
    'session_in_use', 'fault', 'submit_key', 'settings_changed', 'dialog', 'draft', 'copy_mode',
    'suspended', 'pane_setting', 'tmux_failed', 'no_claude', 'no_codex', 'no_program', 'no_tmux',
    'no_folder', 'launch_failed', 'claude_too_old', 'codex_too_old', 'tmux_too_old',
    'loopback_proxied'
)
UNION ALL
SELECT 'i-' || lower(hex(randomblob(5))), 'unmerged', id, NULL, 'Its work isn''t merged.',
    'threadline merge ' || coalesce(name, id), updated_at
FROM threads
WHERE json_extract(worktree, '$.base') NOT NULL AND json_extract(worktree, '$.outcome') IS NULL
    AND json_extract(changes, '$.total_files') > 0 AND (NOT archived OR state = 'complete')
UNION ALL
SELECT reviews.id, 'review', thread, NULL, 'A review is open.',
    'threadline review ' || coalesce(name, thread) || ' --cancel', reviews.created_at
FROM reviews JOIN threads ON threads.id = thread WHERE reviews.state = 'open';
