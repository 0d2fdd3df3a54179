//! The refs that keep work which has not landed.

use git2::{ErrorCode, Oid};

use super::commit::has_line;
use super::{Repo, RepoLock, files};
use crate::model::{Result, RunId, TaskId};

/// Marks a commit as one that cloche kept aside, and so may replace.
const KEPT: &str = "Cloche-Kept: ";

fn run_ref(run: &RunId) -> String {
    format!("refs/cloche/runs/{run}")
}

fn task_branch(task: &TaskId) -> String {
    // A ref is a file, and its name and `.lock` must fit in 255 bytes.
    let name: String = task.escaped().chars().take(200).collect();
    format!("cloche/task/{}", name.trim_end_matches('.'))
}

impl Repo {
    /// Keeps a live run's checkpoint safe from `git gc`.
    pub fn pin(&self, run: &RunId, commit: Oid) -> Result<()> {
        self.git()?.reference(&run_ref(run), commit, true, "cloche: checkpoint")?;
        Ok(())
    }

    pub fn unpin(&self, run: &RunId) -> Result<()> {
        self.delete_ref(&run_ref(run))
    }

    /// Commits `tree` on the task's branch, and names it. A branch that a person has checked out or
    /// committed to is theirs, so the work then goes beside it.
    pub fn keep(
        &self,
        task: &TaskId,
        run: &RunId,
        base: Oid,
        tree: Oid,
        message: &str,
    ) -> Result<String> {
        let commit = self.draft_commit(tree, base, &format!("{message}\n\n{KEPT}{run}\n"))?;
        self.sync_commit(commit, base)?;
        let mut branch = task_branch(task);
        while !self.may_replace(&branch)? {
            branch = format!("{branch}-{run}");
        }
        self.git()?.reference(
            &format!("refs/heads/{branch}"),
            commit,
            true,
            "cloche: keep work",
        )?;
        Ok(branch)
    }

    /// Removes the branch of a task that has now landed.
    pub fn drop_kept(&self, task: &TaskId) -> Result<()> {
        let branch = task_branch(task);
        if self.find_tip(&branch)?.is_some() && self.may_replace(&branch)? {
            self.delete_ref(&format!("refs/heads/{branch}"))?;
        }
        Ok(())
    }

    fn may_replace(&self, branch: &str) -> Result<bool> {
        let Some(tip) = self.find_tip(branch)? else { return Ok(true) };
        let ours =
            has_line(&self.git()?.find_commit(tip)?, |line| line.starts_with(KEPT.as_bytes()));
        Ok(ours && matches!(self.checkout_of(branch), Ok(None)))
    }

    fn delete_ref(&self, name: &str) -> Result<()> {
        match self.git()?.find_reference(name) {
            Err(cause) if cause.code() == ErrorCode::NotFound => Ok(()),
            found => Ok(found?.delete()?),
        }
    }

    /// libgit2 made these locks, so they bear no mark, but only cloche writes such refs.
    pub(super) fn clear_work_ref_locks(&self, _: &RepoLock) -> Result<()> {
        for folder in ["refs/cloche/runs", "refs/heads/cloche/task"] {
            let entries =
                std::fs::read_dir(self.common_dir().join(folder)).into_iter().flatten().flatten();
            let mut locks = entries
                .map(|it| it.path())
                .filter(|path| path.extension().is_some_and(|it| it == "lock"));
            locks.try_for_each(|path| files::remove(&path))?;
        }
        Ok(())
    }
}
