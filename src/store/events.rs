//! Each run's events, in order.

use super::{Store, json, to_json};
use crate::model::{Record, Result, RunId};

impl Store {
    /// An event that belongs to no run is not kept.
    pub fn add_event(&self, record: &Record) -> Result<()> {
        let Some(run) = &record.run_id else { return Ok(()) };
        let sql = "INSERT INTO events (run_id, record) VALUES (?, ?)";
        self.execute(sql, (run.as_str(), to_json(record)?)).map(drop)
    }

    /// The events after `cursor`, which starts at 0, each with the cursor that follows it.
    pub fn events(&self, run: &RunId, cursor: i64) -> Result<Vec<(i64, Record)>> {
        let sql = "SELECT id, record FROM events WHERE run_id = ? AND id > ? ORDER BY id";
        let rows = self.query(sql, (run.as_str(), cursor), |row| {
            Ok(Some(row.get("id")?).zip(json(row, "record")?))
        })?;
        Ok(rows.into_iter().flatten().collect())
    }
}
