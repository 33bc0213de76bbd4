-- A resume entry keeps only what binds a thread to its session. The rest becomes `work`, in which
-- a turn has a list of inputs. An A2A agent's task moves to a table of its own.
ALTER TABLE resume_entries ADD COLUMN work TEXT NOT NULL DEFAULT '{}'; -- JSON

CREATE TABLE outbound_tasks (
    thread  TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    context TEXT,
    task    TEXT,
    message TEXT,
    seen    TEXT NOT NULL, -- a JSON list
    cancel  TEXT
) STRICT;
INSERT INTO outbound_tasks
SELECT thread, json_extract(entry, '$.errand.context'), json_extract(entry, '$.errand.task'),
    json_extract(entry, '$.errand.message'), json_extract(entry, '$.errand.seen'),
    json_extract(entry, '$.errand.cancel')
FROM resume_entries WHERE json_type(entry, '$.errand') = 'object';

UPDATE resume_entries SET
    work = json_set(
        json_remove(
            entry, '$.session_id', '$.transcript', '$.config_dir', '$.unusable', '$.used',
            '$.trusted', '$.mode', '$.mode_sure', '$.history_from', '$.dropped', '$.told',
            '$.errand', '$.took_in'
        ),
        '$.waited_in', json_extract(entry, '$.took_in')
    ),
    entry = json_set(
        json_remove(
            entry, '$.launch', '$.active_at', '$.turn', '$.span', '$.waiting_on', '$.hops',
            '$.admitted', '$.took_in', '$.unfinished', '$.follow_up_error', '$.errand', '$.told'
        ),
        '$.delivered_notes', json(coalesce(json_extract(entry, '$.told'), '[]'))
    );

UPDATE resume_entries SET work = json_set(
    json_remove(work, '$.launch.companions'),
    '$.launch.providers', json(coalesce(json_extract(work, '$.launch.companions'), '[]'))
) WHERE json_type(work, '$.launch') = 'object';

-- `carrier` was the input with the messages, and `handoff` the active input. `heard` meant that some
-- input had arrived. Release 0.1.0 didn't note whether a turn had used a tool.
WITH old AS (
    SELECT thread AS old_thread,
        json_extract(work, '$.turn.carrier') AS carrier,
        json_extract(work, '$.turn.handoff') AS handoff,
        json_extract(work, '$.turn.heard') AS heard,
        iif(json_extract(work, '$.turn.confirmed'), 'confirmed', 'sent') AS active
    FROM resume_entries WHERE json_type(work, '$.turn') = 'object'
)
UPDATE resume_entries SET work = json_set(
    json_insert(
        json_remove(work, '$.turn.carrier', '$.turn.handoff', '$.turn.heard', '$.turn.confirmed'),
        '$.turn.worked', json(iif(heard, 'true', 'false'))
    ),
    '$.turn.inputs', json((
        SELECT json_group_array(json_object('id', id, 'kind', kind, 'state', state)) FROM (
            SELECT '' AS id, 'messages' AS kind, 'forgotten' AS state
            WHERE heard AND (carrier IS NULL OR (carrier = handoff AND active = 'sent'))
            UNION ALL
            SELECT carrier, 'messages', iif(carrier = handoff, active, iif(heard, 'ended', 'in_doubt'))
            WHERE carrier NOT NULL
            UNION ALL
            SELECT handoff, 'continue', active WHERE handoff != carrier
        )
    ))
) FROM old WHERE thread = old_thread;

ALTER TABLE messages RENAME COLUMN carrier TO input_id;

-- A remote thread has an address in place of a profile.
UPDATE threads SET profile = json_set(remote, '$.access', json_extract(profile, '$.access'))
WHERE remote NOT NULL;
ALTER TABLE threads DROP COLUMN remote;
ALTER TABLE threads RENAME COLUMN profile TO location;
