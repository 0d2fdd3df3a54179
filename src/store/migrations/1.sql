-- Times are milliseconds since 1970.

CREATE TABLE loops (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at INTEGER NOT NULL,
    account TEXT, -- How it went, for its report.
    accounted_at INTEGER,
    ended_at INTEGER -- Null while it runs, and after it was killed.
) STRICT;

-- A run in the state `running` is the claim on its task.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    loop_id INTEGER NOT NULL,
    task_id TEXT,
    title TEXT NOT NULL,
    workflow TEXT NOT NULL,
    state TEXT NOT NULL,
    pause TEXT, -- Why it may go on from its checkpoint.
    stop_requested INTEGER NOT NULL DEFAULT 0,
    is_followed_up INTEGER NOT NULL DEFAULT 0,
    base TEXT,
    tree TEXT,
    checkpoint TEXT,
    outcome TEXT,
    worked INTEGER NOT NULL DEFAULT 0, -- The time of its steps, less waits for the provider.
    started_at INTEGER NOT NULL,
    ended_at INTEGER
) STRICT;
CREATE INDEX runs_by_task ON runs (task_id);
CREATE INDEX runs_running ON runs (stop_requested) WHERE state = 'running';
CREATE INDEX runs_paused ON runs (pause) WHERE pause IS NOT NULL;

CREATE TABLE steps (
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    name TEXT NOT NULL,
    iteration INTEGER NOT NULL,
    result TEXT,
    commit_id TEXT, -- The files as the step left them.
    started_at INTEGER NOT NULL,
    ended_at INTEGER,
    PRIMARY KEY (run_id, number)
) STRICT, WITHOUT ROWID;

-- What a step has taken from the model so far.
CREATE TABLE usage (
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    step INTEGER NOT NULL,
    loop_id INTEGER NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cost REAL, -- In dollars. Null if any of the tokens had no price.
    PRIMARY KEY (run_id, step)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_run ON events (run_id);

-- Trees that passed, each under a hash of the tree and the gate's definition.
CREATE TABLE gates (
    key TEXT PRIMARY KEY,
    passed_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The landing that is under way.
CREATE TABLE journal (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    intent TEXT NOT NULL
) STRICT;

-- Notes on tasks that have yet to reach the tracker, or its commit.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    note TEXT NOT NULL
) STRICT;

-- The tracker whose task ids the outbox and the journal hold.
CREATE TABLE addressee (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    tracker TEXT NOT NULL
) STRICT;
