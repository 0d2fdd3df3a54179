//! Loops, so that the next one knows whether the last was killed.

use super::{Store, now};
use crate::model::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopId(pub(super) i64);

impl LoopId {
    pub fn number(self) -> i64 {
        self.0
    }
}

impl Store {
    pub fn begin_loop(&self) -> Result<LoopId> {
        self.begin_loop_in(None)
    }

    /// With a lane it stands for one run with no task, and no report counts it as a loop.
    pub(crate) fn begin_loop_in(&self, lane: Option<usize>) -> Result<LoopId> {
        let db = self.db();
        let lane = lane.map(|it| it as i64);
        db.execute("INSERT INTO loops (started_at, lane) VALUES (?, ?)", (now(), lane))?;
        Ok(LoopId(db.last_insert_rowid()))
    }

    /// Whether a loop may have left processes or containers behind.
    pub fn has_unended_loop(&self) -> Result<bool> {
        let sql = "SELECT id FROM loops WHERE ended_at IS NULL AND lane IS NULL";
        self.exists(sql, [])
    }

    /// Ends this loop and those before it in its lane, whose leftovers it has cleared.
    pub fn end_loop(&self, LoopId(id): LoopId) -> Result<()> {
        let sql = "UPDATE loops SET ended_at = ?1 WHERE ended_at IS NULL AND id <= ?2
                   AND lane IS (SELECT lane FROM loops WHERE id = ?2)";
        self.execute(sql, (now(), id)).map(drop)
    }
}
