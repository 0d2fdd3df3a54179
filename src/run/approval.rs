//! A person's approval of a held change.

use super::checkpoint::Checkpoint;
use crate::git::Repo;
use crate::model::{Error, Result, Task};
use crate::store::{Pause, RunRecord, Store};

/// Approves the run's change, for the task as it now reads. False if the run is not held.
pub fn approve(store: &Store, repo: &Repo, run: &RunRecord, task: &Task) -> Result<bool> {
    if !matches!(run.pause, Some(Pause::Held | Pause::Approved)) {
        return Ok(false);
    }
    if let Some(Ok(mut checkpoint)) = store.checkpoint::<Checkpoint>(&run.id)? {
        if let Some(branch) = run.outcome.as_ref().and_then(|it| it.branch.as_ref())
            && let Some(tip) = repo.find_tip(branch)?
            && repo.tree_of(tip)? != checkpoint.tree
        {
            return Err(Error::usage(format!(
                "the branch {branch} has been changed, and only the change as it was held can land"
            ))
            .hint(
                "merge the branch yourself and close the task; or rename it, and approve again",
            ));
        }
        if checkpoint.fingerprint != task.fingerprint() {
            checkpoint.fingerprint = task.fingerprint();
            store.save_progress(&run.id, &checkpoint.progress()?)?;
        }
    }
    Ok(run.pause == Some(Pause::Approved) || store.approve(&run.id)?)
}
