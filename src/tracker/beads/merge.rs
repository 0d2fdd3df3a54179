//! Two copies of a backlog as one, each task whole from one of them.

use crate::model::Task;
use crate::tracker::Backlog;

/// `ours` is the checkout's, `theirs` the target branch's, and `base` what both started from.
pub fn by_row(ours: &Backlog, theirs: &Backlog, base: &Backlog) -> Backlog {
    let is_removed =
        |task: &Task| theirs.get(&task.id).is_none() && base.get(&task.id) == Some(task);
    let kept = ours.all().iter().filter(|task| !is_removed(task));
    let taken = theirs.all().iter().filter(|theirs| {
        ours.get(&theirs.id).is_none_or(|ours| prevails(theirs, ours, base.get(&theirs.id)))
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
