//! Backlogs: reading tasks, the ready rule, and the few edits that cloche makes.

mod backlog;
mod beads;
pub mod github;
pub mod http;

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::TrackerConfig;
use crate::model::{Error, Result, RunId, Status, Task, TaskId, text};

pub use backlog::{Backlog, Hindrance};
pub use beads::{BeadsFile, Child, Landed, Row, row_in, splice, splice_like};

pub trait Tracker: Send + Sync {
    /// The backlog as it is now. Cheap while little has changed.
    fn backlog(&self) -> Result<Arc<Backlog>>;

    /// Fails as `add` and `edit` would, so that no work starts that could not be recorded.
    fn check_writable(&self) -> Result<()>;

    fn add(&self, task: &NewTask) -> Result<Task>;

    /// Makes all of the edits or none. An edit that was made already changes nothing.
    fn edit(&self, edits: &[Edit]) -> Result<()>;

    /// The file that holds the backlog, if closing a task can be part of its commit.
    fn file(&self) -> Option<&BeadsFile>;
}

/// Finds the backlog of `work_tree`. `main_work_tree` differs from it in a linked worktree.
pub fn open(
    config: &TrackerConfig,
    work_tree: &Path,
    main_work_tree: &Path,
) -> Result<Arc<dyn Tracker>> {
    let named = std::env::var_os("BEADS_DIR").filter(|it| !it.is_empty());
    let named = named.as_deref().map(Path::new);
    Ok(Arc::new(BeadsFile::find(config, named, work_tree, main_work_tree)?))
}

#[derive(Clone, Debug)]
pub struct NewTask {
    pub title: String,
    pub description: String,
    pub priority: u8,
    pub issue_type: String,
    pub labels: Vec<String>,
    pub parent: Option<TaskId>,
    pub author: String,
}

impl Default for NewTask {
    fn default() -> Self {
        Self {
            title: String::new(),
            description: String::new(),
            priority: 2,
            issue_type: "task".to_owned(),
            labels: Vec::new(),
            parent: None,
            author: String::new(),
        }
    }
}

/// Carries its own time, so that a replay writes the same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub task: TaskId,
    pub at: Timestamp,
    pub author: String,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Change {
    /// Also closes an epic whose last child this is.
    Close { reason: String },
    /// Notes a run that did not land. It is dropped if the task has left the backlog.
    Attempt { run: RunId, status: Status, counts: bool, park: bool, text: String },
    /// Releases the task and resets its attempts.
    Retry,
    /// Makes the task wait for `blocker`.
    Depend { blocker: TaskId },
}

/// Reads `1` or `P1`.
pub fn parse_priority(given: &str) -> Result<u8> {
    match given.trim().as_bytes() {
        [digit @ b'0'..=b'4'] | [b'P' | b'p', digit @ b'0'..=b'4'] => Ok(digit - b'0'),
        _ => Err(Error::usage(format!("`{}` is not a priority", text::one_line(given, 40)))
            .hint("use 0 (the most urgent) to 4, or P0 to P4")),
    }
}
