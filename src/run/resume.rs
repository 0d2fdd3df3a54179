//! Starting a run, afresh or from a checkpoint, and setting aside those of a dead process.

use super::checkpoint::Checkpoint;
use super::session::Session;
use super::{Run, Runner, ending};
use crate::git::Repo;
use crate::git::files::At;
use crate::landing::{Lander, Recovered};
use crate::model::{Events, Outcome, Result, RunId, RunState, Status, Task, text};
use crate::store::{NewRun, Pause, RunRecord, Store};
use crate::tracker::Edit;
use crate::workflow::Engine;

impl Runner<'_> {
    /// Claims a task. `reason` says why it was picked.
    pub fn start(&self, task: Task, mut reason: String) -> Result<Run<'_>> {
        let store = self.lander.store;
        let (id, checkpoint) = match self.resumable(&task)? {
            Some((id, checkpoint)) => {
                store.resume_run(self.loop_id, &id, &checkpoint.progress()?)?;
                reason.push_str("; going on from its checkpoint");
                (id, checkpoint)
            }
            None => self.begin(&task)?,
        };
        let folder = store.folder_of(&id);
        std::fs::create_dir_all(&folder).at("create", &folder)?;
        let (events, cancel) =
            (self.events.of_run(&id, Some(&task.id)), self.interrupt.child_token());
        let run = Run { runner: self, id, task, checkpoint, folder, events, cancel, station: None };
        run.announce(reason);
        Ok(run)
    }

    fn begin(&self, task: &Task) -> Result<(RunId, Checkpoint)> {
        let (Lander { target, store, .. }, workflow) = (self.lander, self.workflow);
        // The caller read the backlog first, so this tip has every blocker that it saw closed.
        let base = target.tip()?;
        let checkpoint = Checkpoint {
            target: target.branch.clone(),
            fingerprint: task.fingerprint(),
            digest: workflow.digest.clone(),
            base,
            tree: target.repo.tree_of(base)?,
            commit: None,
            engine: Engine::new(workflow, self.workshop.config.budgets.max_iterations),
            session: Session::default(),
            last_step: None,
            has_worked: false,
            halt: None,
            is_ready: false,
            is_approved: false,
        };
        let title = &self.workshop.secrets.redact(&task.title);
        let run = NewRun { task: Some(&task.id), title, workflow: &workflow.name };
        let id = store.begin_run(self.loop_id, &run)?;
        store.save_progress(&id, &checkpoint.progress()?)?;
        Ok((id, checkpoint))
    }

    /// The task's last run, if it was only paused and its work is still to the point.
    fn resumable(&self, task: &Task) -> Result<Option<(RunId, Checkpoint)>> {
        let Lander { target, store, .. } = self.lander;
        let Some(RunRecord { id, pause: Some(pause), .. }) =
            store.runs_of(&task.id)?.into_iter().next()
        else {
            return Ok(None);
        };
        let is_approved = pause == Pause::Approved;
        let obstacle = match load(store, &target.repo, &id)? {
            None => None,
            Some(Err(damage)) => Some(damage),
            Some(Ok(_)) if pause == Pause::Held => Some("it was not approved".to_owned()),
            Some(Ok(it)) if it.target != target.branch => Some(format!("it was for {}", it.target)),
            Some(Ok(it)) if it.fingerprint != task.fingerprint() => {
                Some("the task has been edited".to_owned())
            }
            Some(Ok(it)) if !it.is_ready && it.digest != self.workflow.digest => {
                Some("the workflow has changed".to_owned())
            }
            Some(Ok(mut checkpoint)) => {
                checkpoint.is_approved |= is_approved;
                checkpoint.engine.resume();
                return Ok(Some((id, checkpoint)));
            }
        };
        if let Some(obstacle) = obstacle {
            let task = text::one_line(task.id.as_str(), 80);
            self.events.warn(format!("{task} starts afresh, and not from run {id}: {obstacle}"));
        }
        target.repo.unpin(&id)?;
        Ok(None)
    }
}

/// A run's checkpoint, or why it is of no use.
fn load(store: &Store, repo: &Repo, run: &RunId) -> Result<Option<Result<Checkpoint, String>>> {
    Ok(store.checkpoint::<Checkpoint>(run)?.map(|stored| {
        let checkpoint = stored.map_err(|cause| format!("its checkpoint is damaged ({cause})"))?;
        // A power cut can lose objects that were not yet synced.
        let is_whole = || -> Result<()> {
            let changes = repo.changes(repo.tree_of(checkpoint.base)?, checkpoint.tree)?;
            let files = changes.iter().filter_map(|it| it.new).filter(|it| it.is_file());
            files.map(|it| it.id).try_for_each(|id| repo.blob(id).map(drop))
        };
        is_whole().map_err(|cause| format!("its files are lost ({cause})"))?;
        Ok(checkpoint)
    }))
}

/// The branch that a run's change is for.
pub fn target_of(store: &Store, run: &RunId) -> Result<Option<String>> {
    Ok(store.checkpoint::<Checkpoint>(run)?.and_then(Result::ok).map(|it| it.target))
}

/// A run's session state. Null if it has none that can be read.
pub fn session_of(store: &Store, run: &RunId) -> Result<serde_json::Value> {
    let checkpoint = store.checkpoint::<Checkpoint>(run)?.and_then(Result::ok);
    Ok(checkpoint.map(|it| it.session.to_json()).unwrap_or_default())
}

/// Releases the claims of a process that died, keeping each run's work for its next start. Gives
/// the runs that turn out to have landed.
pub fn recover(lander: Lander, events: &Events) -> Result<Vec<Recovered>> {
    let (store, repo) = (lander.store, &lander.target.repo);
    let mut landed: Vec<_> = lander.recover()?.into_iter().collect();
    for RunRecord { id, task_id, .. } in store.running()? {
        store.mark_unended_steps(&id)?;
        let mut outcome = Outcome {
            status: Status::Stopped,
            reason: "its process died".to_owned(),
            commit: None,
            branch: None,
            hint: Some("the next loop goes on from its checkpoint".to_owned()),
        };
        let mut pause = Some(Pause::Interrupted);
        match load(store, repo, &id)?.zip(task_id) {
            Some((Ok(checkpoint), task)) => {
                if let Some(outcome) = lander.reconcile(&id, &task, checkpoint.base)? {
                    landed.push(Recovered { run: id, task, outcome });
                    continue;
                }
                outcome.branch = ending::keep(repo, &id, &task, &checkpoint)?;
                events.info(format!("run {id} was cut short; its work is kept"));
            }
            Some((Err(damage), _)) => {
                events.warn(format!("run {id} is set aside: {damage}"));
                (outcome.reason, outcome.hint, pause) = (damage, None, None);
                repo.unpin(&id)?;
            }
            None => pause = None,
        }
        store.finish_run(&id, RunState::Cancelled, &outcome, pause, None::<&Edit>)?;
    }
    Ok(landed)
}
