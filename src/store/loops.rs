//! Loops, so that the next one knows whether the last was killed.

use super::{Store, now};
use crate::model::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopId(pub(super) i64);

impl Store {
    pub fn begin_loop(&self) -> Result<LoopId> {
        let db = self.db();
        db.execute("INSERT INTO loops (started_at) VALUES (?)", [now()])?;
        Ok(LoopId(db.last_insert_rowid()))
    }

    /// Whether a loop may have left processes or containers behind.
    pub fn has_unended_loop(&self) -> Result<bool> {
        let sql = "SELECT id FROM loops WHERE ended_at IS NULL";
        Ok(!self.query(sql, [], |_| Ok(()))?.is_empty())
    }

    /// Ends this loop and those before it, whose leftovers it has cleared.
    pub fn end_loop(&self, LoopId(id): LoopId) -> Result<()> {
        let sql = "UPDATE loops SET ended_at = ? WHERE ended_at IS NULL AND id <= ?";
        self.execute(sql, (now(), id)).map(drop)
    }
}
