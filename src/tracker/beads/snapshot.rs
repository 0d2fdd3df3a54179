//! One version of the file, parsed.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use super::{lines, parse};
use crate::model::{Result, Task};
use crate::tracker::Backlog;

#[derive(Default)]
pub struct Snapshot {
    pub bytes: Vec<u8>,
    pub backlog: Arc<Backlog>,
    /// The lines that are not blank.
    lines: Vec<Line>,
}

struct Line {
    span: Range<usize>,
    /// `None` for a row that is no task.
    task: Option<Arc<Task>>,
}

impl Snapshot {
    /// Lines that `earlier` has too are not parsed again. `place` names the file in errors.
    pub fn parse(bytes: Vec<u8>, earlier: &Self, place: &dyn Display) -> Result<Self> {
        lines::check_file(&bytes).map_err(|error| error.context(format!("{place}:1")))?;
        let spans: Vec<_> = lines::spans(&bytes).collect();
        let (total, mut lines) = (spans.len(), Vec::with_capacity(spans.len()));
        for (nth, span) in spans.into_iter().enumerate() {
            let text = &bytes[span.clone()];
            // Counting from both ends finds the lines on either side of an insertion.
            let from_end = (earlier.lines.len() + nth).checked_sub(total);
            let mut twins =
                [Some(nth), from_end].into_iter().filter_map(|at| earlier.lines.get(at?));
            let task = match twins.find(|twin| earlier.text(twin) == text) {
                Some(twin) => twin.task.clone(),
                None => parse::task(text)
                    .map_err(|error| {
                        let number = memchr::memchr_iter(b'\n', &bytes[..span.start]).count() + 1;
                        error.context(format!("{place}:{number}"))
                    })?
                    .map(Arc::new),
            };
            lines.push(Line { span, task });
        }
        let tasks: Vec<_> = lines.iter().filter_map(|line| line.task.clone()).collect();
        Ok(Self { bytes, backlog: Arc::new(Backlog::new(tasks)), lines })
    }

    /// The line that this very value was read from.
    pub fn line_of(&self, task: &Task) -> Option<&[u8]> {
        let is_it = |line: &&Line| line.task.as_deref().is_some_and(|it| std::ptr::eq(it, task));
        self.lines.iter().find(is_it).map(|line| self.text(line))
    }

    fn text(&self, line: &Line) -> &[u8] {
        &self.bytes[line.span.clone()]
    }
}
