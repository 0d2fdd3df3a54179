//! `loop --watch`: one loop for each version of the config.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Context, Request, burn};
use crate::burndown::Summary;
use crate::model::Result;
use crate::service::Project;

const POLL: Duration = Duration::from_millis(500);

/// `open` reads the project and its config as they are now.
pub fn watch(
    open: &(dyn Fn() -> Result<Project> + Sync),
    mut request: Request,
    context: &Context,
) -> Result<Summary> {
    let (mut project, mut fallback, mut reports) = (open()?, None, Vec::new());
    let mut seen = describe(&project);
    request.plan.keeps_going = true;
    loop {
        let reload = CancellationToken::new();
        request.plan.watch = Some(reload.clone());
        let (ended, newer) = std::thread::scope(|scope| {
            let ((running, over), seen) = (mpsc::channel::<()>(), &mut seen);
            let watcher = scope.spawn(move || {
                let is_running = || over.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout);
                let newer = await_change(open, seen, is_running, context);
                newer.inspect(|_| reload.cancel())
            });
            let ended = burn(&project, request.clone(), context);
            drop(running);
            (ended, watcher.join().ok().flatten())
        });
        let mut summary = match (ended, fallback.take()) {
            (Ok(summary), _) => summary,
            (Err(error), Some(old)) if !context.interrupt.is_cancelled() => {
                context.events.warn(format!("the old config stays, as the new one fails: {error}"));
                (project, fallback) = match newer {
                    Some(newer) => (newer, Some(old)),
                    None => (old, None),
                };
                continue;
            }
            (Err(error), _) => return Err(error),
        };
        let left = request.plan.max_tasks.map(|most| most.saturating_sub(summary.reports.len()));
        reports.append(&mut summary.reports);
        match newer.filter(|_| summary.error.is_none() && left != Some(0)) {
            Some(newer) => fallback = Some(std::mem::replace(&mut project, newer)),
            None => return Ok(Summary { reports, ..summary }),
        }
        request.plan.max_tasks = left;
    }
}

/// The project, once its config reads well and is not what was `seen` last.
fn await_change(
    open: &dyn Fn() -> Result<Project>,
    seen: &mut String,
    is_running: impl Fn() -> bool,
    Context { events, .. }: &Context,
) -> Option<Project> {
    let mut warned = String::new();
    while is_running() {
        match open() {
            Ok(project) if describe(&project) != *seen => {
                *seen = describe(&project);
                events.info("the config has changed; it applies from the next task on");
                return Some(project);
            }
            Ok(_) => warned.clear(),
            Err(error) if error.message == warned => {}
            Err(error) => {
                events.warn(format!("the old config stays, as the new one is broken: {error}"));
                warned = error.message;
            }
        }
    }
    None
}

fn describe(project: &Project) -> String {
    format!("{:?}", project.config())
}
