//! `cloche run`, done by a daemon.

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

use super::progress::Progress;
use super::{Call, Exit, args, burn};
use crate::daemon::{Client, Started};
use crate::model::{Error, Event, Record, Result};
use crate::run::Report;

impl Call {
    /// The daemon that `CLOCHE_ADDR` names, if any.
    pub(super) fn daemon(&self) -> Result<Option<Client>> {
        Client::of_environment(&self.folder)
    }

    /// Gives the run's report, and whether a signal stopped it.
    pub(super) fn run_remotely(&self, daemon: Client, args: args::Run) -> Result<(Report, bool)> {
        let mut progress = Progress::new(self.json);
        let attended = attend(Arc::new(daemon), args, &mut progress);
        progress.clear();
        attended
    }
}

fn attend(daemon: Arc<Client>, args: args::Run, progress: &mut Progress) -> Result<(Report, bool)> {
    let runtime = burn::runtime()?;
    let _runtime = runtime.enter();
    let mut int = signal(SignalKind::interrupt()).map_err(Error::unusable)?;
    let mut term = signal(SignalKind::terminate()).map_err(Error::unusable)?;
    let flags = args::Settings::from(args.means).flags();
    let run = daemon.start_workflow(&args.workflow, &args.prompt, &flags).inspect_err(|error| {
        let event = Event::Error { message: error.message.clone(), hints: error.hints.clone() };
        let timestamp = jiff::Timestamp::now();
        progress.show(&Record { event, timestamp, task_id: None, run_id: None, usage: None });
    })?;

    let interrupt = tokio_util::sync::CancellationToken::new();
    let (stopper, id, interrupted) = (Arc::downgrade(&daemon), run.clone(), interrupt.clone());
    runtime.spawn(async move {
        loop {
            tokio::select! { _ = int.recv() => {}, _ = term.recv() => {} }
            if interrupted.is_cancelled() {
                std::process::exit(Exit::Interrupted as i32);
            }
            interrupted.cancel();
            let (stopper, id) = (stopper.clone(), id.clone());
            // If this fails, the run has ended or the daemon is gone, and its stream says which.
            std::thread::spawn(move || stopper.upgrade().map(|it| it.stop(id.as_str())));
        }
    });

    let Started { details, ending } = daemon.attend(&run, |record| progress.show(record))?;
    if let Some(fault) = ending.fault.clone().filter(|_| details.run.base.is_none()) {
        return Err(fault);
    }
    let report = Report {
        run,
        task: Default::default(),
        title: details.run.title,
        outcome: ending.outcome,
        fault: ending.fault,
        cause: None,
        usage: details.run.usage,
    };
    Ok((report, interrupt.is_cancelled()))
}
