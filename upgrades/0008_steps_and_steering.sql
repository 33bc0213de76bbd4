-- Steps are events that expire. Release 0.1.0's tool events have no `turn`, so they stay.
CREATE INDEX events_that_expire ON events (at)
    WHERE kind IN ('text', 'tool', 'typed_tool', 'tool_result')
    AND json_type(data, '$.turn') NOT NULL;

ALTER TABLE messages ADD COLUMN steer TEXT;
ALTER TABLE messages ADD COLUMN ahead INTEGER NOT NULL DEFAULT 0;
ALTER TABLE messages ADD COLUMN joined INTEGER NOT NULL DEFAULT 0;
ALTER TABLE messages ADD COLUMN answer_schema TEXT; -- JSON
ALTER TABLE messages ADD COLUMN data TEXT;          -- JSON
DROP INDEX messages_queued;
CREATE INDEX messages_queued ON messages (thread, ahead DESC, seq) WHERE state = 'queued';
CREATE INDEX messages_steering ON messages (thread, seq) WHERE state = 'queued' AND steer NOT NULL;

ALTER TABLE peers ADD COLUMN features TEXT NOT NULL DEFAULT '[]'; -- a JSON list

-- Each input lists the messages that it holds.
UPDATE resume_entries SET work = json_set(work, '$.turn.inputs', json((
    SELECT json_group_array(json_set(value, '$.messages', json(
        iif(json_extract(value, '$.kind') = 'messages', json_extract(work, '$.turn.messages'), '[]')
    ))) FROM json_each(work, '$.turn.inputs')
))) WHERE json_type(work, '$.turn') = 'object';
