-- The ping that a peer must answer before a home that was copied posts it anything new.
ALTER TABLE peers ADD COLUMN challenge TEXT;
-- While there is a challenge, how many frames the copy had.
ALTER TABLE peers ADD COLUMN copied INTEGER NOT NULL DEFAULT 0;
-- If a restore ended the link, whose home it was: 'ours' or 'theirs'.
ALTER TABLE peers ADD COLUMN restored TEXT;
