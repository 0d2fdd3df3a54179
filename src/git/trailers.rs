//! Knowing commits by the lines that cloche wrote in their messages.

use std::collections::HashSet;

use git2::{Oid, Sort};

use super::Repo;
use crate::model::Result;

/// A task with no time of its own is looked for this far back.
const MOST_COMMITS: usize = 10_000;

impl Repo {
    /// The last commit below `tip` that has the line `trailer`, was made in the second `since` or
    /// later, and is not reverted.
    pub fn find_standing(&self, tip: Oid, trailer: &str, since: i64) -> Result<Option<Oid>> {
        let git = self.git()?;
        let mut walk = git.revwalk()?;
        walk.set_sorting(Sort::NONE)?;
        walk.push(tip)?;
        let mut reverted = HashSet::new();
        for id in walk.take(MOST_COMMITS) {
            let commit = git.find_commit(id?)?;
            if commit.time().seconds() < since {
                break;
            }
            if reverted.contains(commit.id().to_string().as_str()) {
                continue;
            }
            if has_line(&commit, |line| line == trailer.as_bytes()) {
                return Ok(Some(commit.id()));
            }
            let message = String::from_utf8_lossy(commit.message_bytes());
            let named = message.split("This reverts commit ").skip(1);
            reverted.extend(named.filter_map(|it| it.get(..40)).map(str::to_owned));
        }
        Ok(None)
    }

    /// The commit in `since..tip` whose message has the line `trailer`.
    pub fn find_trailer(&self, tip: Oid, since: Oid, trailer: &str) -> Result<Option<Oid>> {
        let git = self.git()?;
        let mut walk = git.revwalk()?;
        walk.push(tip)?;
        if git.find_commit(since).is_ok() {
            walk.hide(since)?;
        }
        for id in walk {
            let commit = git.find_commit(id?)?;
            if has_line(&commit, |line| line == trailer.as_bytes()) {
                return Ok(Some(commit.id()));
            }
        }
        Ok(None)
    }

    /// Whether a line of the message starts with `mark` and ends in the commit's own tree. A person
    /// who amends a commit keeps its message, but not its tree.
    pub fn is_sealed(&self, commit: Oid, mark: &str) -> Result<bool> {
        let git = self.git()?;
        let commit = git.find_commit(commit)?;
        let tree = commit.tree_id().to_string();
        Ok(has_line(&commit, |it| it.starts_with(mark.as_bytes()) && it.ends_with(tree.as_bytes())))
    }
}

fn has_line(commit: &git2::Commit, wanted: impl Fn(&[u8]) -> bool) -> bool {
    commit.message_bytes().split(|&byte| byte == b'\n').any(wanted)
}
