//! How commits are related.

use git2::{ErrorCode, Oid};

use super::commit::has_line;
use super::{Repo, command};
use crate::model::Result;

impl Repo {
    pub fn parent(&self, commit: Oid) -> Result<Oid> {
        Ok(self.git()?.find_commit(commit)?.parent_id(0)?)
    }

    /// `None` if the two share no commit that this clone has.
    pub fn fork_point(&self, one: Oid, other: Oid) -> Result<Option<Oid>> {
        match self.git()?.merge_base(one, other) {
            Err(cause) if cause.code() == ErrorCode::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub fn is_ancestor(&self, commit: Oid, of: Oid) -> Result<bool> {
        Ok(self.fork_point(commit, of)? == Some(commit))
    }

    /// Whether a line of the message starts with `mark` and ends in the commit's own tree. A person
    /// who amends a commit keeps its message, but not its tree.
    pub fn is_sealed(&self, commit: Oid, mark: &str) -> Result<bool> {
        let git = self.git()?;
        let commit = git.find_commit(commit)?;
        let tree = commit.tree_id().to_string();
        Ok(has_line(&commit, |it| it.starts_with(mark.as_bytes()) && it.ends_with(tree.as_bytes())))
    }

    pub(super) fn ask(&self, args: &[&str]) -> Result<Vec<u8>> {
        command::output(command::git(self.work_tree(), args), b"", "read the repository")
    }
}
