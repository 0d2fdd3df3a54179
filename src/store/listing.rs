//! Finding runs. No checkpoint is read, and only a list of all runs reads them all.

use rusqlite::Params;

use super::{LoopId, Pause, RunRecord, Store, usage};
use crate::model::{Result, RunId, TaskId};

const COLUMNS: &str =
    "id, task_id, title, workflow, state, pause, base, tree, outcome, started_at, ended_at";
/// The ids that start with `?1`, as a range that the index can serve.
const HAS_PREFIX: &str = "id >= ?1 AND id < ?1 || char(1114111)";

impl Store {
    /// Newest first, as are all lists of runs.
    pub fn runs(&self) -> Result<Vec<RunRecord>> {
        self.select("ORDER BY rowid DESC", [])
    }

    /// Those that began before `before`, which may be pruned by now. `None` if it is unknown.
    pub(crate) fn page(
        &self,
        before: Option<&RunId>,
        limit: usize,
    ) -> Result<Option<Vec<RunRecord>>> {
        let sql = "SELECT rowid FROM runs WHERE id = ?1
                   UNION ALL SELECT place FROM pruned WHERE id = ?1 LIMIT 1";
        let place = match before {
            Some(run) => self.query(sql, [run.as_str()], |row| row.get(0))?.pop(),
            None => Some(i64::MAX),
        };
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let older =
            |place| self.select("WHERE rowid < ? ORDER BY rowid DESC LIMIT ?", [place, limit]);
        place.map(older).transpose()
    }

    pub fn run(&self, id: &RunId) -> Result<Option<RunRecord>> {
        Ok(self.runs_where("id = ?", [id.as_str()])?.pop())
    }

    /// The newest run that has this id, or whose task has.
    pub(crate) fn run_named(&self, name: &str) -> Result<Option<RunRecord>> {
        let newest = "rowid = (SELECT max(+rowid) FROM runs WHERE id = ?1 OR task_id = ?1)";
        Ok(self.runs_where(newest, [name])?.pop())
    }

    /// The run whose id starts so, or else how many do.
    pub(crate) fn run_with_prefix(&self, prefix: &str) -> Result<Result<RunRecord, usize>> {
        let sql = format!("SELECT count(*) FROM runs WHERE {HAS_PREFIX}");
        let count: u32 = self.query(&sql, [prefix], |row| row.get(0))?.pop().unwrap_or_default();
        Ok(match count {
            1 => self.runs_where(HAS_PREFIX, [prefix])?.pop().ok_or(0),
            count => Err(count as usize),
        })
    }

    pub fn runs_of(&self, task: &TaskId) -> Result<Vec<RunRecord>> {
        self.runs_where("task_id = ?", [task.as_str()])
    }

    pub fn runs_of_loop(&self, of: LoopId) -> Result<Vec<RunRecord>> {
        self.runs_where("loop_id = ?", [of.0])
    }

    pub fn running(&self) -> Result<Vec<RunRecord>> {
        self.runs_where("state = 'running'", [])
    }

    pub fn asked_to_stop(&self) -> Result<Vec<RunRecord>> {
        self.runs_where("state = 'running' AND stop_requested = 1", [])
    }

    pub fn paused(&self, pause: Pause) -> Result<Vec<RunRecord>> {
        self.runs_where("pause = ?", [pause.as_str()])
    }

    fn runs_where(&self, condition: &str, values: impl Params) -> Result<Vec<RunRecord>> {
        // The plus keeps SQLite from reading the whole table for the sake of its order.
        self.select(&format!("WHERE {condition} ORDER BY +rowid DESC"), values)
    }

    fn select(&self, clauses: &str, values: impl Params) -> Result<Vec<RunRecord>> {
        let usage = usage::sums("run_id = runs.id");
        let sql = format!("SELECT {COLUMNS}, {usage} FROM runs {clauses}");
        self.query(&sql, values, RunRecord::read)
    }
}
