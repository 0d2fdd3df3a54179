//! Retention: removing the records and files of old runs. Branches are never removed.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::Project;
use crate::git::files;
use crate::model::{Result, RunState};
use crate::store::{RunRecord, Store};

/// Gives the runs that are past retention, and removes them unless `dry_run`.
pub fn prune(project: &Project, dry_run: bool) -> Result<Vec<RunRecord>> {
    match project.store()? {
        None => Ok(Vec::new()),
        Some(store) if dry_run => expired(project, &store),
        Some(store) => apply_retention(project, &store),
    }
}

pub(super) fn apply_retention(project: &Project, store: &Store) -> Result<Vec<RunRecord>> {
    let (repo, mut removed) = (project.repo()?, Vec::new());
    for run in expired(project, store)? {
        // Others prune too, and a run that was cut short may have been taken up meanwhile.
        let _turn = repo.turnstile()?;
        if repo.is_in_lane(&run.id) || store.run(&run.id)?.as_ref() != Some(&run) {
            continue;
        }
        repo.unpin(&run.id)?;
        files::remove(&store.folder_of(&run.id))?;
        store.remove_run(&run.id)?;
        removed.push(run);
    }
    store.forget_passes_before(cutoff(project))?;
    Ok(removed)
}

fn cutoff(project: &Project) -> Timestamp {
    let age = SignedDuration::from_hours(i64::from(project.config().retention.keep_days) * 24);
    Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN)
}

fn expired(project: &Project, store: &Store) -> Result<Vec<RunRecord>> {
    let (repo, cutoff) = (project.repo()?, cutoff(project));
    let (mut branches, mut expired) = (HashSet::new(), Vec::new());
    for (place, run) in store.runs()?.into_iter().enumerate() {
        let branch = run.outcome.as_ref().and_then(|it| it.branch.clone());
        // Of the runs that have used a branch, it holds the work of the newest.
        let branch = branch.filter(|it| branches.insert(it.clone()));
        let is_recent = place < project.config().retention.keep_last as usize
            || run.completed_at.or(run.started_at).is_some_and(|at| at > cutoff);
        // An id names a folder, so one that cloche did not make is left alone.
        let is_ours = run.id.is_plain();
        // Nothing comes back by itself to a run with no task, so its pause would never end.
        let may_go_on =
            run.state == RunState::Running || run.pause.is_some() && run.task_id.is_some();
        // A damaged record can't say whether its work has landed.
        if is_recent || may_go_on || run.damage.is_some() || !is_ours {
            continue;
        }
        if branch.map(|it| repo.find_tip(&it)).transpose()?.flatten().is_none() {
            expired.push(run);
        }
    }
    Ok(expired)
}
