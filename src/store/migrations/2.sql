-- What people have told runs while they were live.
CREATE TABLE guidance (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    key TEXT, -- The sender's name for the request, which makes it safe to send again.
    text TEXT NOT NULL,
    is_urgent INTEGER NOT NULL,
    is_taken INTEGER NOT NULL DEFAULT 0,
    UNIQUE (run_id, key)
) STRICT;

-- It is being committed or is ending, so that guidance would come too late.
ALTER TABLE runs ADD COLUMN is_sealed INTEGER NOT NULL DEFAULT 0;
