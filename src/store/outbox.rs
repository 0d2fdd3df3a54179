//! Notes on tasks that have yet to reach the tracker.

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, to_json};
use crate::model::{Result, RunId, TaskId};

impl Store {
    /// Says which tracker notes are for from now on. Gives the last one instead, if that is another
    /// and something still waits to be sent to it.
    pub fn address_notes(&self, tracker: &str) -> Result<Option<String>> {
        let sql = "SELECT tracker FROM addressee WHERE tracker != ?
                   AND (EXISTS (SELECT 1 FROM outbox) OR EXISTS (SELECT 1 FROM journal))";
        let owed = self.query(sql, [tracker], |row| row.get(0))?.pop();
        if owed.is_none() {
            self.execute("REPLACE INTO addressee VALUES (1, ?)", [tracker])?;
        }
        Ok(owed)
    }

    /// Gives the note's id.
    pub fn add_note(&self, note: &impl Serialize) -> Result<i64> {
        add(&self.db(), note)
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
                self.remove_note(id)?;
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

    pub fn remove_note(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = ?", [id]).map(drop)
    }

    /// The runs that have succeeded, and whose follow-ups are not yet in the outbox.
    pub fn runs_to_follow_up(&self) -> Result<Vec<(RunId, TaskId)>> {
        let sql = "SELECT id, task_id FROM runs
                   WHERE state = 'succeeded' AND task_id IS NOT NULL AND NOT is_followed_up";
        self.query(sql, [], |row| {
            Ok((row.get::<_, String>(0)?.into(), row.get::<_, String>(1)?.into()))
        })
    }

    /// Adds the follow-ups of these runs and, as one step with that, marks the runs.
    pub fn follow_up(&self, runs: &[RunId], notes: &[impl Serialize]) -> Result<()> {
        let mut db = self.db();
        let change = db.transaction()?;
        for run in runs {
            let mut mark =
                change.prepare_cached("UPDATE runs SET is_followed_up = 1 WHERE id = ?")?;
            mark.execute([run.as_str()])?;
        }
        for note in notes {
            add(&change, note)?;
        }
        Ok(change.commit()?)
    }
}

pub(super) fn add(db: &Connection, note: &impl Serialize) -> Result<i64> {
    Ok(db.prepare_cached("INSERT INTO outbox (note) VALUES (?)")?.insert([to_json(note)?])?)
}
