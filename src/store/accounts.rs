//! What each loop had to say at its end.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{LoopId, Store, json, now, time, to_json};
use crate::model::Result;

pub struct LoopRecord {
    pub id: LoopId,
    pub started_at: Timestamp,
    /// `None` while it runs, and if it was killed.
    pub ended_at: Option<Timestamp>,
}

impl Store {
    /// Puts `account` on the loop that began at `since` or later. False if none did.
    pub fn add_account(&self, since: Timestamp, account: &impl Serialize) -> Result<bool> {
        let sql = "UPDATE loops SET account = ?, accounted_at = ?
                   WHERE id = (SELECT max(id) FROM loops WHERE lane IS NULL)
                   AND started_at >= ? AND account IS NULL";
        Ok(self.execute(sql, (to_json(account)?, now(), since.as_millisecond()))? == 1)
    }

    /// Records a loop that found nothing to do.
    pub fn add_idle_loop(&self, since: Timestamp, account: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO loops (started_at, ended_at, accounted_at, account)
                   VALUES (?1, ?2, ?2, ?3)";
        self.execute(sql, (since.as_millisecond(), now(), to_json(account)?)).map(drop)
    }

    /// The loop with this number, or else the last that was for tasks, with its account.
    pub fn find_loop<T: DeserializeOwned>(
        &self,
        number: Option<i64>,
    ) -> Result<Option<(LoopRecord, Option<T>)>> {
        let sql = "SELECT * FROM loops WHERE lane IS NULL
                   AND (id = ?1 OR ?1 IS NULL AND (account IS NOT NULL OR EXISTS
                       (SELECT 1 FROM runs WHERE loop_id = loops.id AND +task_id IS NOT NULL)))
                   ORDER BY id DESC LIMIT 1";
        let mut found = self.query(sql, [number], |row| {
            let started_at = time(row, "started_at")?.unwrap_or_default();
            let (id, ended_at) = (LoopId(row.get("id")?), time(row, "accounted_at")?);
            Ok((LoopRecord { id, started_at, ended_at }, json(row, "account")?))
        })?;
        Ok(found.pop())
    }
}
