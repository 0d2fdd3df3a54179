//! The refs that keep work which has not landed.

use std::path::Path;

use git2::{ErrorCode, ObjectType, Oid};

use super::{Repo, RepoLock, command, files};
use crate::model::{Result, RunId, TaskId};

/// Marks a commit as one that cloche kept aside, and so may replace. It names the tree, as a person
/// who amends the commit keeps its message.
const KEPT: &str = "Cloche-Kept: ";
const LONGEST_NAME: usize = 160;

fn run_ref(run: &RunId) -> String {
    format!("refs/cloche/runs/{run}")
}

impl Repo {
    pub fn task_branch(&self, task: &TaskId) -> Result<String> {
        self.branch_for("task", task)
    }

    /// `cloche/KIND/ID`.
    pub fn branch_for(&self, kind: &str, task: &TaskId) -> Result<String> {
        // A ref is a file, so its name must fit in 255 bytes.
        let mut name = task.escaped();
        if name.len() > LONGEST_NAME {
            let digest = Oid::hash_object(ObjectType::Blob, name.as_bytes())?;
            name = format!("{}-{digest}", &name[..LONGEST_NAME - 41]);
        }
        self.branch_under(kind, &name)
    }

    /// A branch can't be below another, so a user's own `cloche` makes it `cloche-KIND/NAME`.
    fn branch_under(&self, kind: &str, name: &str) -> Result<String> {
        let taken =
            self.find_tip("cloche")?.or(self.find_tip(&format!("cloche/{kind}"))?).is_some();
        Ok(format!("cloche{}{kind}/{name}", if taken { "-" } else { "/" }))
    }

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
        let commit =
            self.draft_commit(tree, base, &format!("{message}\n\n{KEPT}{run} {tree}\n"))?;
        self.sync_commit(commit, base)?;
        let mut branch = self.task_branch(task)?;
        while !self.may_replace(&branch)? {
            branch = format!("{branch}-{run}");
        }
        self.set_durably(&branch, commit).map(|()| branch)
    }

    fn set_durably(&self, branch: &str, commit: Oid) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        self.git()?.reference(&name, commit, true, "cloche: keep work")?;
        // `git gc` may have packed it already.
        let file = self.common_dir().join(name);
        file.ancestors().take(2).filter(|it| it.exists()).try_for_each(files::sync)
    }

    /// Puts the checkpoints of a run with no task, which end in `last`, on a branch, and names it.
    pub fn keep_run(&self, run: &RunId, base: Oid, mut last: Oid, tree: Oid) -> Result<String> {
        if self.tree_of(last)? != tree {
            last = self.draft_for(run, "Unfinished step", tree, last)?;
        }
        self.sync_commit(last, base)?;
        let mut branch = self.run_branch(run)?;
        // A run that was cut short has been here before, and a person may have taken that up.
        while !self.may_replace(&branch)? {
            branch.push_str("-later");
        }
        self.set_durably(&branch, last).map(|()| branch)
    }

    fn run_branch(&self, run: &RunId) -> Result<String> {
        self.branch_under("run", run.as_str())
    }

    /// Commits a run's files as they are at some point, which is `what`.
    pub(crate) fn draft_for(&self, run: &RunId, what: &str, tree: Oid, parent: Oid) -> Result<Oid> {
        self.draft_commit(tree, parent, &format!("{what} of run {run}\n\n{KEPT}{run} {tree}\n"))
    }

    /// Removes the branch of a run with no task, which has gone on to end with no change.
    pub(crate) fn drop_kept_run(&self, run: &RunId) -> Result<()> {
        self.drop_if_ours(&self.run_branch(run)?)
    }

    /// Removes the branch of a task that has now landed.
    pub fn drop_kept(&self, task: &TaskId) -> Result<()> {
        self.drop_if_ours(&self.task_branch(task)?)
    }

    fn drop_if_ours(&self, branch: &str) -> Result<()> {
        if self.find_tip(branch)?.is_some() && self.may_replace(branch)? {
            self.delete_ref(&format!("refs/heads/{branch}"))?;
        }
        Ok(())
    }

    fn may_replace(&self, branch: &str) -> Result<bool> {
        let Some(tip) = self.find_tip(branch)? else { return Ok(true) };
        Ok(self.is_kept(tip)? && matches!(self.checkout_of(branch), Ok(None)))
    }

    /// Whether this is work as cloche kept it aside.
    pub fn is_kept(&self, commit: Oid) -> Result<bool> {
        self.is_sealed(commit, KEPT)
    }

    /// For cloche's own refs, whose locks the next start clears. That of `packed-refs` is everyone's.
    fn delete_ref(&self, name: &str) -> Result<()> {
        let packed = std::fs::read(self.common_dir().join("packed-refs")).unwrap_or_default();
        if memchr::memmem::find(&packed, format!(" {name}\n").as_bytes()).is_some() {
            return self.update_ref(&["-d", name]);
        }
        match self.git()?.find_reference(name) {
            Err(cause) if cause.code() == ErrorCode::NotFound => Ok(()),
            found => Ok(found?.delete()?),
        }
    }

    /// For a change under a lock that nobody could tell from a live git's. libgit2 would leave it
    /// behind if we were killed, but the git program has a session of its own, and finishes.
    pub(super) fn update_ref(&self, args: &[&str]) -> Result<()> {
        let git = command::git(self.work_tree(), [&["update-ref"], args].concat());
        command::output(git, b"", "update a ref").map(drop)
    }

    /// Removes the locks that a dead run with no task left on its own refs.
    pub(crate) fn clear_ref_locks_of(&self, run: &RunId) -> Result<()> {
        let refs = [run_ref(run), format!("refs/heads/{}", self.run_branch(run)?)];
        let mut locks = refs.iter().map(|it| self.common_dir().join(format!("{it}.lock")));
        locks.try_for_each(|path| if run.is_plain() { files::remove(&path) } else { Ok(()) })
    }

    fn is_of_live_lane(&self, lock: &Path) -> bool {
        let name = lock.file_stem().unwrap_or_default().to_string_lossy();
        self.is_in_lane(&name.trim_end_matches("-later").into())
    }

    /// libgit2 made these locks, so they bear no mark, but only cloche writes such refs.
    pub(super) fn clear_work_ref_locks(&self, _: &RepoLock) -> Result<()> {
        for folder in [
            "refs/cloche/runs",
            "refs/heads/cloche/run",
            "refs/heads/cloche/task",
            "refs/heads/cloche-run",
            "refs/heads/cloche-task",
        ] {
            let entries =
                std::fs::read_dir(self.common_dir().join(folder)).into_iter().flatten().flatten();
            let mut locks = entries
                .map(|it| it.path())
                .filter(|path| path.extension().is_some_and(|it| it == "lock"))
                // A lock that a lane held when it was listed is gone once that run has ended.
                .filter(|path| !self.is_of_live_lane(path));
            locks.try_for_each(|path| files::remove(&path))?;
        }
        Ok(())
    }
}
