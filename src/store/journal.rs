//! What must happen even if we are killed: the landing under way, and notes for the tracker.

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

    /// The notes that wait and can be read, oldest first, each with its id.
    pub fn outbox<T: DeserializeOwned>(&self) -> Result<Vec<(i64, T)>> {
        let notes = self.stored_notes()?.into_iter();
        Ok(notes.filter_map(|(id, note)| Some((id, serde_json::from_slice(&note).ok()?))).collect())
    }

    /// Removes the notes that can't be read, and gives what is left of them.
    pub fn take_damaged_notes<T: DeserializeOwned>(&self) -> Result<Vec<String>> {
        let mut damaged = Vec::new();
        for (id, note) in self.stored_notes()? {
            if serde_json::from_slice::<T>(&note).is_err() {
                self.execute("DELETE FROM outbox WHERE id = ?", [id])?;
                damaged.push(String::from_utf8_lossy(&note).into_owned());
            }
        }
        Ok(damaged)
    }

    fn stored_notes(&self) -> Result<Vec<(i64, Vec<u8>)>> {
        self.query("SELECT id, CAST(note AS BLOB) FROM outbox ORDER BY id", [], |it| it.try_into())
    }

    pub fn replace_note(&self, id: i64, note: &impl Serialize) -> Result<()> {
        self.execute("UPDATE outbox SET note = ? WHERE id = ?", (to_json(note)?, id)).map(drop)
    }

    pub fn remove_notes_through(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id <= ?", [id]).map(drop)
    }
}
