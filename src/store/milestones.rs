//! A run's events without its passing progress, of which there may be megabytes.

use super::{Store, json};
use crate::model::{Record, Result, RunId};

impl Store {
    /// In order. One that is damaged is left out.
    pub(crate) fn milestones(&self, run: &RunId) -> Result<Vec<Record>> {
        // The patterns only save parsing.
        let sql = r#"SELECT record FROM events WHERE run_id = ?
                     AND record NOT GLOB '{"type":"tool_*'
                     AND record NOT GLOB '{"type":"log","level":"detail"*' ORDER BY id"#;
        let read = self.query(sql, [run.as_str()], |row| Ok(json::<Record>(row, "record").ok()))?;
        Ok(read.into_iter().flatten().flatten().filter(|it| !it.event.is_detail()).collect())
    }
}
