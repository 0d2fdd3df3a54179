-- Set for what is no loop, but one run with no task.
ALTER TABLE loops ADD COLUMN lane INTEGER;
CREATE INDEX loops_by_lane ON loops (lane);
CREATE INDEX runs_by_loop ON runs (loop_id);
CREATE INDEX usage_by_loop ON usage (loop_id);

-- SQLite reads a row only as far as the last column that is asked for, so the big one goes last.
ALTER TABLE runs RENAME COLUMN checkpoint TO moved;
ALTER TABLE runs ADD COLUMN checkpoint TEXT;
UPDATE runs SET checkpoint = moved, moved = NULL;
ALTER TABLE runs DROP COLUMN moved;

-- Where removed runs stood among the others, so that a page can still follow one.
CREATE TABLE pruned (
    place INTEGER PRIMARY KEY, -- Its rowid in `runs`.
    id TEXT NOT NULL UNIQUE,
    pruned_at INTEGER NOT NULL
) STRICT;
CREATE INDEX pruned_by_time ON pruned (pruned_at);
