-- The messages of a turn share its answer. One of them stores it, and the others have '' and its id.
ALTER TABLE messages ADD COLUMN reply_in TEXT;
CREATE INDEX messages_by_turn ON messages (thread, turn) WHERE turn NOT NULL;

UPDATE messages SET reply = '', reply_in = holder FROM (
    SELECT seq AS sharer, first_value(id) OVER (PARTITION BY thread, turn ORDER BY seq) AS holder
    FROM messages INDEXED BY messages_by_turn WHERE turn NOT NULL AND length(reply) > 200
) WHERE seq = sharer AND id != holder
    AND reply = (SELECT reply FROM messages AS other WHERE other.id = holder);

-- The sums over a thread's messages and remarks, so that a summary needn't read them all.
CREATE TABLE totals (
    thread             TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    messages           INTEGER NOT NULL DEFAULT 0,
    unread             INTEGER NOT NULL DEFAULT 0,
    priced             INTEGER NOT NULL DEFAULT 0, -- How many of the costs have a price.
    usd                REAL NOT NULL DEFAULT 0,
    input_tokens       REAL NOT NULL DEFAULT 0,    -- Not integers, whose sum could overflow.
    output_tokens      REAL NOT NULL DEFAULT 0,
    cache_read_tokens  REAL NOT NULL DEFAULT 0,
    cache_write_tokens REAL NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- Inserting into this view adds a row's part to its thread's totals, or with the sign -1 takes it out.
CREATE VIEW add_to_totals (thread, sign, messages, unread, cost) AS SELECT '', 0, 0, 0, '' WHERE false;
CREATE TRIGGER totals_changed INSTEAD OF INSERT ON add_to_totals BEGIN
    UPDATE totals SET
        messages = messages + new.sign * new.messages,
        unread = unread + new.sign * new.unread,
        priced = priced + new.sign * (json_extract(new.cost, '$.usd') NOT NULL),
        usd = round(usd + new.sign * ifnull(json_extract(new.cost, '$.usd'), 0), 10),
        input_tokens = input_tokens + new.sign * ifnull(json_extract(new.cost, '$.input_tokens'), 0),
        output_tokens = output_tokens
            + new.sign * ifnull(json_extract(new.cost, '$.output_tokens'), 0),
        cache_read_tokens = cache_read_tokens
            + new.sign * ifnull(json_extract(new.cost, '$.cache_read_tokens'), 0),
        cache_write_tokens = cache_write_tokens
            + new.sign * ifnull(json_extract(new.cost, '$.cache_write_tokens'), 0)
    WHERE thread = new.thread;
END;
CREATE TRIGGER totals_begun AFTER INSERT ON threads BEGIN
    INSERT INTO totals (thread) VALUES (new.id);
END;
CREATE TRIGGER message_counted AFTER INSERT ON messages BEGIN
    INSERT INTO add_to_totals VALUES (new.thread, 1, 1, new.unread, new.cost);
END;
CREATE TRIGGER message_recounted AFTER UPDATE OF unread, cost ON messages
WHEN old.unread != new.unread OR old.cost IS NOT new.cost BEGIN
    INSERT INTO add_to_totals
    VALUES (old.thread, -1, 1, old.unread, old.cost), (new.thread, 1, 1, new.unread, new.cost);
END;
CREATE TRIGGER message_uncounted AFTER DELETE ON messages
WHEN EXISTS (SELECT 1 FROM threads WHERE id = old.thread) BEGIN
    INSERT INTO add_to_totals VALUES (old.thread, -1, 1, old.unread, old.cost);
END;
CREATE TRIGGER remark_counted AFTER INSERT ON remarks BEGIN
    INSERT INTO add_to_totals VALUES (new.thread, 1, 0, new.unread, new.cost);
END;
CREATE TRIGGER remark_recounted AFTER UPDATE OF unread, cost ON remarks BEGIN
    INSERT INTO add_to_totals
    VALUES (old.thread, -1, 0, old.unread, old.cost), (new.thread, 1, 0, new.unread, new.cost);
END;

INSERT INTO totals (thread) SELECT id FROM threads;
INSERT INTO add_to_totals SELECT thread, 1, 1, unread, cost FROM messages;
INSERT INTO add_to_totals SELECT thread, 1, 0, unread, cost FROM remarks;

CREATE INDEX events_of_steps ON events (thread, at)
    WHERE kind IN ('text', 'tool', 'tool_result', 'approval', 'progress', 'delivered');
CREATE INDEX tasks_by_latest ON tasks (latest);

-- How far each thread's events have been pruned: the highest `seq`, and the latest time.
CREATE TABLE pruned (
    thread TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    seq    INTEGER NOT NULL,
    at     REAL NOT NULL
) STRICT;

-- Earlier versions kept the journal for ever. What they wrote is aged from this upgrade.
INSERT INTO settings SELECT 'journal_ages_from', strftime('%s') FROM events LIMIT 1;

-- A deleted thread, until its files are gone and its space has been given back.
CREATE TABLE deletions (
    thread    TEXT PRIMARY KEY,
    leftovers TEXT NOT NULL -- JSON
) STRICT;
