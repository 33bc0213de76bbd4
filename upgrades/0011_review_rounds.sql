-- The text of reviewed files, by its digest. A row lasts while one of the tables below names it.
CREATE TABLE review_versions (
    thread  TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    id      TEXT NOT NULL,
    kind    TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (thread, id)
) STRICT;

-- The files of an open review: those of its diff, and then the changes since the last round.
CREATE TABLE review_files (
    review  TEXT NOT NULL REFERENCES reviews ON DELETE CASCADE,
    file    INTEGER NOT NULL,
    change  TEXT NOT NULL, -- JSON
    version TEXT,
    stamp   TEXT NOT NULL,
    base    TEXT NOT NULL,
    digest  TEXT NOT NULL,
    final   INTEGER NOT NULL,
    recent  INTEGER NOT NULL,
    patch   BLOB NOT NULL,
    PRIMARY KEY (review, file)
) STRICT;
INSERT INTO review_files
SELECT review, file, listed.value, NULL, review, '', review || ' ' || file, false, false, patch
FROM reviews, json_each(diff, '$.files') AS listed
CROSS JOIN review_patches ON review = reviews.id AND file = listed.key
WHERE state = 'open';
DROP TABLE review_patches;

-- Each file as the latest round that covered it showed it.
CREATE TABLE review_baselines (
    thread  TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    path    TEXT NOT NULL,
    version TEXT,
    stamp   TEXT NOT NULL,
    base    TEXT NOT NULL,
    PRIMARY KEY (thread, path)
) STRICT;

CREATE TABLE review_viewed (
    thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    digest TEXT NOT NULL,
    path   TEXT NOT NULL,
    PRIMARY KEY (thread, digest)
) STRICT;

-- General notes that haven't been sent.
CREATE TABLE review_notes (
    thread TEXT PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    text   TEXT NOT NULL
) STRICT;

ALTER TABLE reviews ADD COLUMN since INTEGER;
ALTER TABLE reviews ADD COLUMN last_change INTEGER;

ALTER TABLE findings ADD COLUMN origin TEXT; -- JSON
ALTER TABLE findings ADD COLUMN change TEXT;
ALTER TABLE findings ADD COLUMN now TEXT;    -- JSON
ALTER TABLE findings ADD COLUMN kept INTEGER NOT NULL DEFAULT false;
ALTER TABLE findings ADD COLUMN typed TEXT;  -- JSON
UPDATE findings SET
    placed = iif(placed IS NULL, '[]', '[' || placed || ']'),
    change = CASE reason WHEN 'file removed' THEN reason WHEN 'anchor missing' THEN 'unknown' END,
    reason = iif(state = 'closed', reason, NULL);
