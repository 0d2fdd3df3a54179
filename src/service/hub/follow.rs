//! Following a run from its acceptance, before its project's store has it.

use std::path::Path;
use std::sync::Arc;

use super::{Hub, Job, Reply};
use crate::model::{Event, Record, Result, RunId};
use crate::service::Project;
use crate::service::logs::{Batch, Extent, Item, Tail};

pub struct Follower {
    hub: Arc<Hub>,
    project: Arc<Project>,
    /// The id that was asked for, which its job may lead on from.
    run: RunId,
    extent: Extent,
    tail: Option<Tail>,
    /// Its job, until that is seen to have ended.
    job: Option<Job>,
    shows_notes: bool,
    noted: usize,
    cursor: i64,
}

impl Hub {
    /// `shows_notes` adds the job's events that belong to no run, as `cloche run` shows them.
    pub fn follower(
        self: &Arc<Self>,
        folder: Option<&Path>,
        name: &str,
        extent: Extent,
        shows_notes: bool,
    ) -> Reply<Follower> {
        let found = self.locate(folder, name)?;
        let mut follower = Follower {
            hub: self.clone(),
            run: found.record().id,
            project: found.project,
            extent,
            tail: None,
            job: found.job.map(|(_, job)| job),
            shows_notes,
            noted: 0,
            cursor: if let Extent::EventsAfter(cursor) = extent { cursor } else { 0 },
        };
        follower.find_tail()?;
        Ok(follower)
    }
}

impl Follower {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// What is new, up to a bound. It never waits.
    pub fn poll(&mut self) -> Result<Batch> {
        // The job is read first, so that all of one that had ended then is seen below.
        if self.job.as_ref().is_some_and(|it| it.ending.is_none()) {
            self.job = self.hub.job_of(self.run.as_str())?.map(|(_, job)| job);
        }
        self.find_tail()?;
        let stored = self.tail.as_mut().map(Tail::poll).transpose()?;
        let Batch { mut entries, is_over } =
            stored.unwrap_or(Batch { entries: Vec::new(), is_over: true });
        let Some(job) = &self.job else { return Ok(Batch { entries, is_over }) };

        // A note keeps its place in time, even while a long run is replayed.
        let horizon = entries.last().map(|it| it.record.timestamp).filter(|_| !is_over);
        let notes = job.notes_after(self.noted);
        let due = notes.iter().take_while(|it| horizon.is_none_or(|at| it.timestamp <= at));
        self.noted = job.noted - notes.len();
        for note in due {
            self.noted += 1;
            if self.shows_notes || self.tail.is_none() && matches!(note.event, Event::Error { .. })
            {
                let at = entries.iter().take_while(|it| it.record.timestamp <= note.timestamp);
                let at = at.count();
                let cursor = entries[..at].last().map_or(self.cursor, |it| it.cursor);
                entries.insert(at, Item { cursor, record: note.clone(), output: None });
            }
        }
        self.cursor = entries.last().map_or(self.cursor, |it| it.cursor);
        if let (None, Some(ending)) = (&self.tail, &job.ending) {
            let record = Record {
                event: Event::RunCompleted { result: job.state(), branch: None },
                timestamp: ending.at,
                task_id: job.order.task().cloned(),
                run_id: Some(job.run.clone()),
                usage: None,
            };
            entries.push(Item { cursor: self.cursor, record, output: None });
        }
        let is_over = is_over && (job.ending.is_some() || self.extent == Extent::SoFar);
        Ok(Batch { entries, is_over })
    }

    fn find_tail(&mut self) -> Result<()> {
        let run = self.job.as_ref().map_or(Some(&self.run), |it| it.actual_run.as_ref());
        if let (None, Some(run)) = (&self.tail, run)
            && let Some(store) = self.hub.store(&self.project)?
            && let Some(run) = store.run(run)?
        {
            self.tail = Some(Tail::of(&self.project, store, &run, self.extent)?);
        }
        Ok(())
    }
}
