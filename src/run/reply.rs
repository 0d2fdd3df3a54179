//! Going on from a question once a person has answered it.

use super::checkpoint::Checkpoint;
use super::ending::Halt;
use crate::model::Task;

impl Checkpoint {
    pub fn has_question(&self) -> bool {
        matches!(self.halt, Some(Halt::Question(_)))
    }

    /// Lifts the halt if `task` is what the run worked on, with replies added and nothing else.
    pub fn take_reply(mut self, task: &Task) -> Self {
        let mut earlier = task.clone();
        while self.has_question()
            && let Some(comment) = earlier.comments.pop()
        {
            if !comment.is_from_cloche() && earlier.fingerprint() == self.fingerprint {
                (self.halt, self.fingerprint) = (None, task.fingerprint());
            }
        }
        self
    }
}
