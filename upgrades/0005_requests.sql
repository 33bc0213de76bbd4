-- What recent requests did, by the key that their client sent, so that a repeat doesn't act again.
CREATE TABLE requests (
    caller TEXT NOT NULL,
    key    TEXT NOT NULL,
    digest TEXT NOT NULL, -- Of its method, path and body.
    result TEXT NOT NULL, -- any JSON value
    at     REAL NOT NULL,
    PRIMARY KEY (caller, key)
) STRICT;
CREATE INDEX requests_by_time ON requests (at);

-- For an answer that a session's own `threadline wait` was given: the size of its transcript then.
ALTER TABLE messages ADD COLUMN printed_from INTEGER;

CREATE INDEX messages_retries ON messages (retry_of) WHERE retry_of NOT NULL;
