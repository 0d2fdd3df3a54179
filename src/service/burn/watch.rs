//! `loop --watch`: one loop for each version of the config, all on one budget.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Context, Request, burn};
use crate::budget::Start;
use crate::burndown::Summary;
use crate::model::{ErrorKind, Result, Usage};
use crate::service::Project;

const POLL: Duration = Duration::from_millis(500);

/// `open` reads the project and its config as they are now.
pub fn watch(
    open: &(dyn Fn() -> Result<Project> + Sync),
    mut request: Request,
    context: &Context,
) -> Result<Summary> {
    let (mut project, mut fallback, mut reports) = (open()?, None, Vec::new());
    let (mut seen, mut usage) = (describe(&project), Usage::default());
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
            (Err(error), Some((old, start)))
                if error.kind != ErrorKind::Limit && !context.interrupt.is_cancelled() =>
            {
                context.events.warn(format!("the old config stays, as the new one fails: {error}"));
                (project, request.start) = (old, start);
                fallback = newer.map(|newer| switch(&mut project, &mut request.start, newer));
                continue;
            }
            (Err(error), _) => return Err(error),
        };
        let left = request.plan.max_tasks.map(|most| most.saturating_sub(summary.reports.len()));
        reports.append(&mut summary.reports);
        usage += summary.usage;
        request.start.add(summary.usage);
        match newer.filter(|_| summary.error.is_none() && left != Some(0)) {
            Some(newer) => fallback = Some(switch(&mut project, &mut request.start, newer)),
            None => return Ok(Summary { reports, usage, ..summary }),
        }
        request.plan.max_tasks = left;
    }
}

/// Gives what to go back to, should `newer` fail.
fn switch(project: &mut Project, start: &mut Start, newer: Project) -> (Project, Start) {
    let earlier = start.clone();
    start.change(project.config(), newer.config());
    (std::mem::replace(project, newer), earlier)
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
