//! One task through its workflow, and again when landing asks for a repair.

mod approval;
mod checkpoint;
mod ending;
mod exchange;
mod execute;
mod prompt;
mod resume;
mod session;
mod step;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::approval::approve;
use self::checkpoint::Checkpoint;
pub use self::ending::Report;
use self::ending::{Ending, Halt};
pub use self::resume::{recover, session_of, target_of};
pub use self::session::Cause;
use crate::agent::Agent;
use crate::gate::{Gate, Trial};
use crate::landing::{Inbox, Lander, Landing, Protected, Repair, Submission};
use crate::model::{Decision, Event, Events, Result, RunId, Task, Verdict, text};
use crate::store::LoopId;
use crate::workflow::{End, Next, Workflow};
use crate::workshop::{Station, Workshop};

/// What all runs of one loop share.
pub struct Runner<'a> {
    pub workshop: &'a Workshop,
    pub gate: &'a Gate<'a>,
    pub lander: Lander<'a>,
    pub protected: &'a Protected,
    pub workflow: &'a Workflow,
    /// By step. `None` when only finished changes are to be landed.
    pub agents: Option<&'a BTreeMap<String, Arc<dyn Agent>>>,
    pub allows_red_base: bool,
    pub loop_id: LoopId,
    pub events: &'a Events,
    /// Cancelled by a signal.
    pub interrupt: &'a CancellationToken,
}

/// A run's hold on one of the loop's workers.
pub trait Seat {
    /// The run is about to wait in the landing queue, and needs no worker for that.
    fn offer(&mut self, needs_gate: bool);

    /// Waits until the run has a worker again.
    fn reclaim(&mut self);
}

pub struct Run<'a> {
    runner: &'a Runner<'a>,
    id: RunId,
    task: Task,
    checkpoint: Checkpoint,
    /// Where its prompts, logs and diffs go.
    folder: PathBuf,
    events: Events,
    cancel: CancellationToken,
    /// The agent's workspace and sandbox, while they hold the checkpoint's tree.
    station: Option<Station<'a>>,
}

impl Run<'_> {
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Cancelling this stops the run.
    pub fn stopper(&self) -> CancellationToken {
        self.cancel.clone()
    }

    /// Takes the run to its end, and records that.
    pub fn conduct(mut self, inbox: &Inbox, seat: &mut dyn Seat) -> Report {
        let _runtime = self.runner.workshop.runtime.enter();
        let ending = self.work_and_land(inbox, seat).unwrap_or_else(Ending::Cut);
        self.station = None;
        self.finish(ending)
    }

    fn work_and_land(&mut self, inbox: &Inbox, seat: &mut dyn Seat) -> Result<Ending> {
        loop {
            if let Some(halt) = self.work()? {
                return Ok(Ending::Halted(halt));
            }
            self.station = None;
            let submission = self.submission();
            let trial = Trial { tree: submission.tree, checks: &submission.checks };
            seat.offer(self.runner.gate.recall(trial)?.is_none());
            let repair = match inbox.land(submission) {
                Landing::Landed(outcome) => return Ok(Ending::Landed(outcome)),
                Landing::Held(reason) => return Ok(Ending::Held(reason)),
                Landing::Busy(reason) => return Ok(Ending::Busy(reason)),
                Landing::Withdrawn(reason) => return Ok(Ending::Withdrawn(reason)),
                Landing::Empty => return Ok(Ending::Halted(Halt::NoChanges)),
                Landing::Fault(error) => return Err(error),
                Landing::Repair(repair) => repair,
            };
            if let Some(ending) = self.begin_repair(repair)? {
                return Ok(ending);
            }
            seat.reclaim();
        }
    }

    /// Runs steps until the change is ready to land, or the run must halt.
    fn work(&mut self) -> Result<Option<Halt>> {
        while !self.checkpoint.is_ready && self.checkpoint.halt.is_none() {
            match self.checkpoint.engine.next(self.runner.workflow) {
                Next::Run(launch) => self.step(&launch)?,
                Next::Wait => self.checkpoint.engine.resume(),
                Next::End(end) => {
                    self.checkpoint.halt = self.judge(end)?;
                    self.checkpoint.is_ready = self.checkpoint.halt.is_none();
                    self.save()?;
                }
            }
        }
        Ok(self.checkpoint.halt.clone())
    }

    /// Why a workflow that has ended gives nothing to land, if it does not.
    fn judge(&self, end: End) -> Result<Option<Halt>> {
        let session = &self.checkpoint.session;
        let or_failure = |plain: String| session.setback().map_or(plain, |it| it.reason.clone());
        let reason = match end {
            End::Done if !self.has_changes()? => return Ok(Some(Halt::NoChanges)),
            End::Done if !self.runner.workflow.writes_verdict() => return Ok(None),
            End::Done => match session.verdict() {
                Some(Verdict::Pass) => return Ok(None),
                Some(verdict) => or_failure(format!("the verdict is {verdict}")),
                None => "the workflow ended with no verdict on the change as it is".to_owned(),
            },
            End::Aborted { .. } if session.decision() == Some(Decision::Stop) => {
                return Ok(Some(Halt::Stop(session.text("notes"))));
            }
            End::Aborted { step, result } => {
                or_failure(format!("the workflow aborted when `{step}` gave `{result}`"))
            }
            End::IterationsSpent => {
                let spent = text::count(self.checkpoint.engine.iteration() as usize, "iteration");
                format!("after {spent}, {}", or_failure("the workflow is not done".to_owned()))
            }
            End::Broken(reason) => format!("the workflow broke: {reason}"),
        };
        Ok(Some(Halt::Failed(reason)))
    }

    fn has_changes(&self) -> Result<bool> {
        Ok(self.checkpoint.tree != self.runner.workshop.repo.tree_of(self.checkpoint.base)?)
    }

    fn submission(&self) -> Submission {
        let Checkpoint { base, tree, session, is_approved, last_step, .. } = &self.checkpoint;
        Submission {
            run: self.id.clone(),
            task: self.task.clone(),
            base: *base,
            tree: *tree,
            checks: self.checks(),
            summary: session.text("summary"),
            is_approved: *is_approved,
            log_stem: self.folder.join(format!("{:02}", last_step.as_ref().map_or(0, |it| it.0))),
            events: self.events.clone(),
            cancel: self.cancel.clone(),
        }
    }

    /// The task's own `Verify:` commands, then the plan's.
    fn checks(&self) -> Vec<String> {
        let mut checks = self.task.verify_commands();
        for check in self.checkpoint.session.checks() {
            if !checks.contains(&check) {
                checks.push(check);
            }
        }
        checks
    }

    /// Moves the run to the new base and back to `do`, or says why it can't go there now.
    fn begin_repair(&mut self, repair: Repair) -> Result<Option<Ending>> {
        let Repair { base, tree, reason, evidence, task } = repair;
        let secrets = &self.runner.workshop.secrets;
        self.checkpoint.session.set_back(&reason, &secrets.redact(&evidence), None);
        if !self.checkpoint.engine.repair(self.runner.workflow) {
            let reason = format!("{reason}, and no iteration is left to repair it");
            return Ok(Some(Ending::Halted(Halt::Failed(reason))));
        }
        if let Some(task) = task {
            self.task = *task;
        }
        self.checkpoint.rebase(base, tree, &self.task);
        self.pin()?;
        self.save()?;
        if self.runner.agents.is_none() {
            return Ok(Some(Ending::NeedsRepair(reason)));
        }
        self.events.info(format!("back for repair: {reason}"));
        Ok(None)
    }

    fn save(&self) -> Result<()> {
        self.runner.lander.store.save_progress(&self.id, &self.checkpoint.progress()?)
    }

    /// Keeps the checkpoint's tree from `git gc`.
    fn pin(&mut self) -> Result<()> {
        let (repo, checkpoint) = (&self.runner.workshop.repo, &self.checkpoint);
        let mut commit = None;
        if self.has_changes()? {
            let message = format!("Checkpoint of run {}\n", self.id);
            let draft = repo.draft_commit(checkpoint.tree, checkpoint.base, &message)?;
            repo.pin(&self.id, draft)?;
            commit = Some(draft.to_string());
        }
        self.checkpoint.commit = commit;
        Ok(())
    }

    fn announce(&self, reason: String) {
        self.events.emit(Event::TaskStarted { title: self.task.title.clone(), reason });
    }
}
