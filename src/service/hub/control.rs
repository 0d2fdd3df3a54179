//! Stopping and steering.

use std::path::Path;
use std::time::Duration;

use super::perform::STOPPED;
use super::{Ending, Ground, Hub, Job, Reply, State};
use crate::model::{Error, Result, RunState, Status};
use crate::service::runs;
use crate::service::steer::{self, Guidance, Steered};
use crate::store::{JobId, RunRecord};

/// Longer than a step that ignores TERM takes to be killed.
const PATIENCE: Duration = Duration::from_secs(20);

impl Hub {
    /// Stops a run that is live or waits, and gives it once it has ended.
    pub fn stop(&self, folder: Option<&Path>, run: &str) -> Reply<RunRecord> {
        let found = self.locate(folder, run)?;
        let (record, job) = (found.record(), found.open_job());
        if let Some(id) = job {
            // First of all, so that no later daemon takes it up again.
            self.amend(id, |job| job.is_stopped = true)?;
        }
        match job.filter(|_| record.state != RunState::Running) {
            Some(id) => self.cancel(id)?,
            None if !found.is_stored => {
                return Err(Ground::Conflict.because(runs::not_running(&record.id)));
            }
            None => {
                let stopped = runs::stop(&found.project, record.id.as_str());
                stopped.map_err(|error| Ground::Conflict.if_usage(error))?;
            }
        }
        job.into_iter().for_each(|id| self.await_end(id));
        Ok(self.locate(Some(found.project.root()), record.id.as_str())?.record())
    }

    pub fn steer(&self, folder: Option<&Path>, run: &str, guidance: &Guidance) -> Reply<Steered> {
        let found = self.locate(folder, run)?;
        let mut record = found.record();
        // A client may steer as soon as its run is accepted, a moment before that starts.
        let deadline = std::time::Instant::now() + Duration::from_secs(5);
        while record.state == RunState::Pending && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
            record = self.locate(Some(found.project.root()), record.id.as_str())?.record();
        }
        match steer::steer(&found.project, record.id.as_str(), guidance) {
            Err(_) if record.state == RunState::Pending => Err(Ground::Unavailable.because(
                Error::usage(format!("run {} has yet to start", record.id))
                    .hint("steer it once it is running"),
            )),
            Err(error) if record.state != RunState::Running => {
                Err(Ground::Conflict.if_usage(error))
            }
            steered => Ok(steered?),
        }
    }

    /// Has a project's loop take no more tasks. Its live runs go on to their end, unless `now`.
    pub fn stop_loop(&self, folder: Option<&Path>, now: bool) -> Reply<Job> {
        let root = self.chosen(folder)?;
        let Some((id, _)) = self.state().loop_in(&root) else {
            let error = Error::usage("this daemon runs no loop in that project");
            return Err(Ground::Conflict.because(error.hint("a `cloche loop` ends on Ctrl-C")));
        };
        self.amend(id, |job| job.is_stopped = true)?;
        if now || self.state().open.get(&id).is_some_and(|it| it.interrupt.is_none()) {
            self.cancel(id)?;
            self.await_end(id);
        }
        self.loop_of(Some(&root))
    }

    /// A project's loop, or else the last that has ended under this daemon.
    pub fn loop_of(&self, folder: Option<&Path>) -> Reply<Job> {
        let root = self.chosen(folder)?;
        let state = self.state();
        let job = state.loop_in(&root).map(|(_, job)| job);
        job.or_else(|| state.last_loops.get(&root).cloned()).ok_or_else(|| {
            let error = Error::usage("this daemon has run no loop in that project");
            Ground::NotFound.because(error.hint("start one"))
        })
    }

    /// Ends a job that is marked as stopped.
    fn cancel(&self, id: JobId) -> Result<()> {
        let interrupt = self.state().open.get(&id).and_then(|it| it.interrupt.clone());
        match interrupt {
            Some(interrupt) => interrupt.cancel(),
            None => {
                self.amend(id, |job| job.ending = Some(Ending::new(Status::Stopped, STOPPED)))?
            }
        }
        Ok(())
    }

    fn await_end(&self, id: JobId) {
        let is_at_work = |it: &mut State| it.open.get(&id).is_some_and(|it| it.interrupt.is_some());
        drop(self.changed.wait_timeout_while(self.state(), PATIENCE, is_at_work));
    }
}

impl State {
    fn loop_in(&self, root: &Path) -> Option<(JobId, Job)> {
        let found = self.open.iter().find(|(_, it)| it.job.is_loop() && it.job.project == root);
        found.map(|(id, open)| (*id, open.job.clone()))
    }
}
