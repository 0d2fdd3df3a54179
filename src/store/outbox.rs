//! Adding to the outbox, and taking single notes out of it.

use serde::Serialize;

use super::{Store, to_json};
use crate::model::{Result, RunId, TaskId};

const ADD: &str = "INSERT INTO outbox (note) VALUES (?)";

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
        let db = self.db();
        db.prepare_cached(ADD)?.execute([to_json(note)?])?;
        Ok(db.last_insert_rowid())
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
            change.execute(ADD, [to_json(note)?])?;
        }
        Ok(change.commit()?)
    }
}
