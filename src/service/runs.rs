//! Looking at runs, and stopping one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Project;
use crate::burndown::pick;
use crate::model::{Error, Result, RunState, TaskId, Usage, text};
use crate::store::{Pause, RunRecord, StepRecord, Store};

const LONGEST_DIFF: usize = 256 << 20;
/// Longer than a step that ignores TERM takes to be killed.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub struct Details {
    #[serde(flatten)]
    pub run: RunRecord,
    pub steps: Vec<StepRecord>,
    /// What its steps have written, such as the plan and the verdict.
    pub session: serde_json::Value,
}

#[derive(Serialize)]
pub struct Overview {
    pub loop_running: bool,
    /// Of the loop that is running, or else of the last one.
    pub loop_usage: Usage,
    /// The live runs, or else the last one.
    pub runs: Vec<Details>,
    /// The runs whose change waits for `task approve`.
    pub held: Vec<RunRecord>,
    pub parked: Vec<TaskId>,
    pub ready: usize,
    pub blocked: usize,
}

/// Newest first.
pub fn list(project: &Project, task: Option<&TaskId>) -> Result<Vec<RunRecord>> {
    let Some(store) = project.store()? else { return Ok(Vec::new()) };
    let has_loop = has_loop(project);
    let mut runs = task.map_or_else(|| store.runs(), |task| store.runs_of(task))?;
    // A killed loop could not say so itself.
    for run in runs.iter_mut().filter(|it| it.state == RunState::Running && !has_loop) {
        (run.state, run.pause) = (RunState::Cancelled, Some(Pause::Interrupted));
    }
    Ok(runs)
}

pub(super) fn has_loop(project: &Project) -> bool {
    project.repo().is_ok_and(|repo| repo.is_locked())
}

/// The run with this id or this start of one, or the last run of the task with this id.
pub(super) fn find(project: &Project, name: &str) -> Result<(Store, RunRecord)> {
    let (mut runs, shown) = (list(project, None)?, text::one_line(name, 80));
    let is_named = |run: &RunRecord| {
        run.id.as_str() == name || run.task_id.as_ref().is_some_and(|it| it.as_str() == name)
    };
    match runs.iter().position(is_named) {
        Some(at) => runs = vec![runs.swap_remove(at)],
        None => runs.retain(|run| !name.is_empty() && run.id.as_str().starts_with(name)),
    }
    let problem = match (project.store()?, runs.pop()) {
        (Some(store), Some(run)) if runs.is_empty() => return Ok((store, run)),
        (_, Some(_)) => format!("{} runs start with `{shown}`", runs.len() + 1),
        _ => format!("there is no run `{shown}`"),
    };
    Err(Error::usage(problem).hint("`cloche list` shows the runs; a task's id names its last one"))
}

pub fn status(project: &Project, name: &str) -> Result<Details> {
    let (store, run) = find(project, name)?;
    details(&store, run)
}

fn details(store: &Store, run: RunRecord) -> Result<Details> {
    let mut steps = store.steps(&run.id)?;
    for step in steps.iter_mut().filter(|_| run.state != RunState::Running) {
        step.result.get_or_insert_with(|| StepRecord::UNCERTAIN.to_owned());
    }
    Ok(Details { session: crate::run::session_of(store, &run.id)?, run, steps })
}

pub fn overview(project: &Project) -> Result<Overview> {
    let (all, backlog) = (list(project, None)?, project.tracker()?.backlog()?);
    let mut shown: Vec<_> = all.iter().filter(|it| it.state == RunState::Running).collect();
    if shown.is_empty() {
        shown.extend(all.first());
    }
    let (mut runs, mut loop_usage) = (Vec::new(), Usage::default());
    if let Some(store) = project.store()? {
        loop_usage = store.last_loop_usage()?;
        runs = shown.iter().map(|it| details(&store, (*it).clone())).collect::<Result<_>>()?;
    }
    let is_open = |id: &TaskId| backlog.get(id).is_some_and(|it| !it.is_closed());
    let is_held =
        |run: &&RunRecord| run.pause == Some(Pause::Held) && run.task_id.iter().all(is_open);
    let live = shown.iter().filter(|it| it.state == RunState::Running);
    let live: HashSet<_> = live.filter_map(|it| it.task_id.clone()).collect();
    let filter = pick::Filter { actors: project.actors(), ..pick::Filter::default() };
    let (ready, blocked) = pick::count(&backlog, &filter, &live);
    let parked = backlog.tasks().filter(|it| it.is_parked() && !it.is_closed());
    Ok(Overview {
        loop_running: has_loop(project),
        loop_usage,
        runs,
        held: all.iter().filter(is_held).cloned().collect(),
        parked: parked.map(|it| it.id.clone()).collect(),
        ready,
        blocked,
    })
}

/// A run's change, as a unified diff with known secrets taken out.
pub fn diff(project: &Project, name: &str) -> Result<(RunRecord, Vec<u8>)> {
    let (repo, (store, run)) = (project.repo()?, find(project, name)?);
    let parse = |id: &Option<String>| id.as_ref()?.parse().ok();
    let Some((base, tree)) = parse(&run.base).zip(parse(&run.tree)) else {
        return Ok((run, Vec::new()));
    };
    let patch = repo.tree_of(base).and_then(|base| repo.patch(base, tree, LONGEST_DIFF));
    let patch = patch.map_err(|cause| {
        Error::unusable(format!("git no longer has the files of run {}: {cause}", run.id))
            .hint(format!("each step's diff is in {}", store.folder_of(&run.id).display()))
    })?;
    let mut redactor = crate::gateway::secrets(project.config()).redactor();
    Ok((run, [redactor.push(&patch), redactor.finish()].concat()))
}

/// Asks the loop to stop a run, and gives the run once it has ended.
pub fn stop(project: &Project, name: &str) -> Result<RunRecord> {
    let (store, run) = find(project, name)?;
    if run.state != RunState::Running || !store.request_stop(&run.id)? {
        return Err(Error::usage(format!("run {} is not running", run.id))
            .hint("`cloche status` shows the live runs"));
    }
    let deadline = Instant::now() + STOP_PATIENCE;
    while Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
        let is_live = store.run(&run.id)?.is_some_and(|it| it.state == RunState::Running);
        if !is_live || !has_loop(project) {
            return Ok(find(project, run.id.as_str())?.1);
        }
    }
    Err(Error::unusable(format!("run {} was asked to stop, and has not yet", run.id))
        .hint("it stops as soon as its loop responds; `cloche status` shows when"))
}
