//! Two copies of a backlog as one, each task whole from one of them.

use crate::model::Task;
use crate::tracker::Backlog;

/// `ours` is the checkout's, `theirs` the target branch's, and `base` what both started from.
pub fn by_row(ours: &Backlog, theirs: &Backlog, base: &Backlog) -> Backlog {
    // A row that one side has removed is gone, unless the other has changed it.
    let is_unchanged = |task: &Task| base.get(&task.id) == Some(task);
    let kept = ours.all().iter().filter(|it| theirs.get(&it.id).is_some() || !is_unchanged(it));
    let taken = theirs.all().iter().filter(|theirs| match ours.get(&theirs.id) {
        Some(ours) => prevails(theirs, ours, base.get(&theirs.id)),
        None => !is_unchanged(theirs),
    });
    Backlog::new(kept.chain(taken).cloned())
}

fn prevails(theirs: &Task, ours: &Task, base: Option<&Task>) -> bool {
    match base {
        Some(base) if base == theirs => false,
        Some(base) if base == ours => true,
        // An edit to a line that has never shown the close does not mean to undo it.
        _ if theirs.is_closed() && !ours.is_closed() && !base.is_some_and(Task::is_closed) => true,
        _ => theirs.updated_at > ours.updated_at,
    }
}
