-- The artifacts of a running message. They move into messages.artifacts when it ends.
CREATE TABLE artifact_chunks (
    seq      INTEGER PRIMARY KEY,
    message  TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    artifact TEXT NOT NULL,
    append   INTEGER NOT NULL,
    chunk    TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX artifact_chunks_by_message ON artifact_chunks (message, artifact);

-- A large diff is written ahead, in several commits. Its rows count once they have left this table.
CREATE TABLE staged_changes (seq INTEGER PRIMARY KEY REFERENCES changes ON DELETE CASCADE) STRICT;

-- What a row of changes is about, so that totals and later turns needn't read the row itself.
CREATE TABLE change_outlines (
    seq     INTEGER PRIMARY KEY REFERENCES changes ON DELETE CASCADE,
    outline TEXT NOT NULL -- JSON
) STRICT;
INSERT INTO change_outlines
SELECT seq, json_object(
    'paths', json((SELECT json_group_array(json_extract(value, '$.path')) FROM json_each(diff, '$.files'))),
    'old_paths', json((
        SELECT json_group_array(json_extract(value, '$.old_path')) FROM json_each(diff, '$.files')
        WHERE json_extract(value, '$.old_path') NOT NULL
    )),
    'names', json((SELECT json_group_array(key) FROM json_each(diff, '$.ends'))),
    'additions', (SELECT ifnull(sum(json_extract(value, '$.additions')), 0) FROM json_each(diff, '$.files')),
    'deletions', (SELECT ifnull(sum(json_extract(value, '$.deletions')), 0) FROM json_each(diff, '$.files')),
    'estimated', ifnull(json_extract(diff, '$.estimated'), 0),
    'overlap', ifnull(json_extract(diff, '$.overlap'), 0),
    'beyond_ends', ifnull(json_extract(diff, '$.beyond_ends'), 0)
) FROM changes;
