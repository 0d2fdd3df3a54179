//! What must happen even if we are killed: the landing under way.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::runs::finish;
use super::{Store, json, to_json};
use crate::model::{Outcome, Result, RunId, RunState};

impl Store {
    /// On return the intent, and all that was stored before it, would survive a power cut.
    pub fn write_intent(&self, intent: &impl Serialize) -> Result<()> {
        let (intent, db) = (to_json(intent)?, self.db());
        db.execute_batch("PRAGMA synchronous = FULL")?;
        let written = db.execute("INSERT INTO journal VALUES (1, ?)", [intent]);
        db.execute_batch("PRAGMA synchronous = NORMAL")?;
        Ok(written.map(drop)?)
    }

    pub fn intent<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let rows = self.query("SELECT intent FROM journal", [], |row| json(row, "intent"))?;
        Ok(rows.into_iter().flatten().next())
    }

    /// Clears the journal and, as one step with that, finishes the run that landed.
    pub fn clear_intent(&self, landed: Option<(&RunId, &Outcome)>) -> Result<()> {
        let mut db = self.db();
        let change = db.transaction()?;
        change.prepare_cached("DELETE FROM journal")?.execute([])?;
        if let Some((run, outcome)) = landed {
            finish(&change, run, RunState::Succeeded, outcome, None)?;
        }
        Ok(change.commit()?)
    }
}
