//! Doing one job, or as much of it as an earlier daemon left.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::accept::last_run;
use super::schedule::Breaks;
use super::{Ending, Hub, Job, LoopOrder, Order, Response};
use crate::burndown::{Plan, Summary};
use crate::model::{
    Error, ErrorKind, Event, Events, Outcome, Record, Result, RunId, RunState, Status,
};
use crate::run::Report;
use crate::service::Project;
use crate::service::burn::{self, Context, Request};
use crate::store::{JobId, Pause};

impl Hub {
    pub(super) fn perform(&self, id: JobId, job: Job, interrupt: CancellationToken) {
        if self.dismiss_if_done(id, &job) {
            return;
        }
        self.settle(id, |job| job.has_started = true);
        // Events go through a channel, so that no run waits for the hub's lock or its disk.
        let (sender, records) = mpsc::channel();
        let sink = sender.clone();
        let events = Events::new(move |record| _ = sink.send(Some(record)));
        let context = Context { events, interrupt, runtime: self.runtime.clone(), person: None };
        let done = std::thread::scope(|scope| {
            scope.spawn(move || {
                records.iter().map_while(|it| it).for_each(|record| self.observe(id, record));
            });
            let done = catch_unwind(AssertUnwindSafe(|| self.work(id, &job, &context)));
            let bug = || Error::unusable("the job met a bug in cloche").hint("please report it");
            let done = done.unwrap_or_else(|_| Err(bug()));
            if let Err(Error { message, hints, .. }) = &done
                && !context.interrupt.is_cancelled()
            {
                let (message, hints) = (message.clone(), hints.clone());
                context.events.emit(Event::Error { message, hints });
            }
            _ = sender.send(None);
            done
        });
        self.conclude(id, done, context.interrupt.is_cancelled());
    }

    fn work(&self, id: JobId, job: &Job, context: &Context) -> Result<Ending> {
        if job.is_stopped {
            return Err(Error::interrupted());
        }
        let (project, warning) = self.project_for(job)?;
        warning.into_iter().for_each(|it| context.events.warn(it));
        let summary = match &job.order {
            Order::Workflow { workflow, prompt } => {
                let report = burn::run_workflow_as(&job.run, &project, workflow, prompt, context)?;
                return Ok(ending_of(report));
            }
            Order::Loop(order) => return self.run_loop(id, job, order, context).map(loop_ending),
            Order::Task { task, branch } => {
                let plan = Plan { only: Some(task.clone()), ..Plan::default() };
                let request = Request::new(plan, branch.clone());
                burn::burn(&project, request.with_run_id(job.run.clone()), context)?
            }
            Order::Respond { task, response } => {
                let request = match response {
                    // It is on record, but this tells whether the run needs an agent any more.
                    Response::Approve => burn::record_answer(&project, task, Ok(())).ok(),
                    _ => None,
                };
                let request = request.map_or_else(|| Request::as_before(&project, task), Ok)?;
                burn::burn(&project, request.with_run_id(job.run.clone()), context)?
            }
        };
        let ours = summary.reports.iter().rfind(|it| Some(&it.task) == job.order.task()).cloned();
        match (ours, summary.error) {
            (Some(report), error) => {
                Ok(ending_of(Report { fault: report.fault.clone().or(error), ..report }))
            }
            (None, Some(error)) => Err(error),
            (None, None) => Ok(Ending::new(Status::Stopped, "the task was not free to run")),
        }
    }

    fn run_loop(
        &self,
        id: JobId,
        job: &Job,
        order: &LoopOrder,
        context: &Context,
    ) -> Result<Summary> {
        let mut plan = order.plan();
        plan.max_tasks = plan.max_tasks.map(|most| most.saturating_sub(job.tally.total()));
        let open = || self.project_for(job).map(|(project, _)| project);
        let would_do = |other: &Job| {
            matches!(other.order, Order::Respond { response: Response::Approve, .. })
                && other.settings == job.settings
                && open().and_then(|it| lands(&it, order, &other.run)).unwrap_or(false)
        };
        let (root, interrupt) = (job.project.clone(), &context.interrupt);
        let breaks = Breaks { hub: self, id, root, interrupt, would_do: &would_do };
        burn::supervise(&open, Request::new(plan, order.branch.clone()), context, &breaks)
    }

    /// The job's project as it is now, with its settings, and any warning on its config.
    pub(super) fn project_for(&self, job: &Job) -> Result<(Project, Option<String>)> {
        let (project, warning) = self.reload(&job.project)?;
        let may_land = !matches!(job.order, Order::Workflow { .. });
        Ok((project.overridden(&job.settings, may_land)?, warning))
    }

    /// The run that has done what a task's job asks for, or is doing it, unless that is still owed.
    pub(super) fn taken_by(&self, job: &Job) -> Result<Option<RunId>> {
        let Some(task) = job.order.task() else { return Ok(None) };
        let project = self.project(&job.project)?;
        let (Some(run), Some(store)) = (last_run(&project, task)?, self.store(&project)?) else {
            return Ok(None);
        };
        let is_untouched =
            run.state != RunState::Running && job.seen == Some((run.id.clone(), run.completed_at));
        let is_same = job.seen.as_ref().is_some_and(|(seen, _)| *seen == run.id);
        let was_cut_short = (job.has_started || is_same)
            && matches!(run.pause, Some(Pause::Interrupted | Pause::Approved))
            && !store.is_asked_to_stop(&run.id)?;
        Ok((!is_untouched && !was_cut_short).then_some(run.id))
    }

    fn observe(&self, id: JobId, record: Record) {
        let mut state = self.state();
        let Some(job) = state.open.get_mut(&id).map(|it| &mut it.job) else { return };
        let is_ours = !job.is_loop() && record.task_id.as_ref() == job.order.task();
        let is_news = is_ours && job.actual_run.is_none();
        let is_loop = job.is_loop();
        if record.run_id.is_none() && !is_loop {
            job.note(record.clone());
        }
        drop(state);
        match (&record.run_id, &record.event) {
            (Some(run), _) if is_news => self.settle(id, |job| job.actual_run = Some(run.clone())),
            (_, Event::TaskFinished(outcome)) if is_loop => {
                let was_cut = self.shutdown.is_cancelled() && outcome.status == Status::Stopped;
                if !was_cut {
                    self.settle(id, |job| job.tally.add(outcome.status));
                }
            }
            _ => {}
        }
        self.events.forward(record);
    }

    fn conclude(&self, id: JobId, done: Result<Ending>, was_interrupted: bool) {
        let mut state = self.state();
        let is_draining = state.is_draining;
        let Some(open) = state.open.get_mut(&id) else { return };
        let is_finished = done.as_ref().is_ok_and(|it| it.outcome.status != Status::Stopped);
        if is_draining && was_interrupted && !is_finished && !open.job.is_stopped {
            // It stays open, for the next daemon.
            open.interrupt = None;
            return self.changed.notify_all();
        }
        drop(state);
        self.settle(id, |job| {
            job.is_stopped &= !is_finished;
            job.ending = Some(match done {
                Ok(Ending { outcome, .. }) if job.is_stopped => {
                    let outcome = Outcome { reason: STOPPED.to_owned(), ..outcome };
                    Ending { outcome, fault: None, at: Timestamp::now() }
                }
                Err(_) if job.is_stopped => Ending::new(Status::Stopped, STOPPED),
                Ok(ending) => ending,
                Err(fault) => Ending::of_fault(fault),
            });
        });
    }
}

pub(super) const STOPPED: &str = "stopped by `cloche stop`";

/// Whether a loop of this order would take an approved run on.
fn lands(project: &Project, order: &LoopOrder, run: &RunId) -> Result<bool> {
    let Some(store) = project.store()? else { return Ok(false) };
    let Some(run) = store.run(run)? else { return Ok(false) };
    let branch = order.branch.clone().or(project.repo()?.current_branch()).unwrap_or_default();
    crate::run::is_for(&store, &run, &branch, &project.config().workflow)
}

fn ending_of(Report { outcome, fault, .. }: Report) -> Ending {
    Ending { outcome, fault, at: Timestamp::now() }
}

fn loop_ending(summary: Summary) -> Ending {
    let status = if summary.is_all_done() { Status::Passed } else { Status::Failed };
    match summary.error {
        Some(error) if error.kind == ErrorKind::Interrupted => {
            Ending::new(Status::Stopped, error.message)
        }
        Some(error) => Ending::of_fault(error),
        None => Ending::new(status, summary.reason),
    }
}
