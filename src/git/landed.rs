//! Finding a task's commit in history.

use std::collections::HashSet;

use git2::{Oid, Sort};

use super::Repo;
use super::commit::has_line;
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
}
