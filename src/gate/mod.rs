//! Running the gate on a tree, and remembering the result.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::config::GateEntry;
use crate::git::Oid;
use crate::model::threads::Lock;
use crate::model::{Events, Result, text};
use crate::store::Store;
use crate::workshop::{Failure, Job, Log, Losses, Role, Station, Workshop};

const MOST_REDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Colour {
    Green,
    Red(Failure),
}

/// A tree, and the task's checks that it must pass beside the gate's own commands.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub tree: Oid,
    pub checks: &'a [String],
}

pub struct Gate<'a> {
    workshop: &'a Workshop,
    store: &'a Store,
    entries: &'a [GateEntry],
    /// All that a result depends on, but for the trial.
    definition: Sha256,
    /// A red may be the machine's fault, so unlike a green it is not kept past this process.
    reds: Mutex<VecDeque<(String, Failure)>>,
}

impl<'a> Gate<'a> {
    pub fn new(workshop: &'a Workshop, store: &'a Store) -> Result<Self> {
        let (config, entries) =
            (&workshop.config.sandbox, workshop.config.gate.as_deref().unwrap_or_default());
        let variables =
            config.env.iter().map(|name| format!("{name}={:?}", std::env::var_os(name)));
        let mut definition = Sha256::new();
        hash(&mut definition, [workshop.sandbox.identity()]);
        hash(&mut definition, variables);
        hash(&mut definition, &config.setup);
        hash(&mut definition, entries.iter().map(|it| &it.run));
        Ok(Self { workshop, store, entries, definition, reds: Mutex::default() })
    }

    /// The result of a trial that needs no run.
    pub fn recall(&self, trial: Trial) -> Result<Option<Colour>> {
        let key = self.key(trial);
        if self.workshop.in_place.is_some() {
            return Ok(None);
        }
        if self.entries.is_empty() && trial.checks.is_empty() || self.store.has_passed(&key)? {
            return Ok(Some(Colour::Green));
        }
        let reds = self.reds();
        Ok(reds.iter().find(|(known, _)| *known == key).map(|(_, it)| Colour::Red(it.clone())))
    }

    /// Makes the next `judge` of this trial run it.
    pub fn forget(&self, trial: Trial) -> Result<()> {
        let key = self.key(trial);
        self.reds().retain(|(known, _)| *known != key);
        self.store.forget_pass(&key)
    }

    /// An error is a fault of the machine, and so says nothing of the tree.
    pub fn judge(
        &self,
        trial: Trial,
        log: &mut Log,
        events: &Events,
        cancel: &CancellationToken,
    ) -> Result<Colour> {
        if let Some(colour) = self.recall(trial)? {
            log.note(&match &colour {
                Colour::Green if self.entries.is_empty() && trial.checks.is_empty() => {
                    "[there is no gate]".to_owned()
                }
                Colour::Green => "[this very tree has passed the gate already]".to_owned(),
                Colour::Red(failure) => format!("[this very tree has failed already: {failure}]"),
            });
            return Ok(colour);
        }
        let mut losses = Losses::default();
        let failure = loop {
            match self.run(trial, log, events, cancel) {
                Ok(failure) => break failure,
                Err(error) => losses.bear(error, "the gate", self.workshop, events, cancel)?,
            }
            log.note("[the sandbox was lost, and the gate starts again]");
        };
        let Some(failure) = failure else {
            self.store.record_pass(&self.key(trial))?;
            return Ok(Colour::Green);
        };
        let mut reds = self.reds();
        reds.truncate(MOST_REDS - 1);
        reds.push_front((self.key(trial), failure.clone()));
        Ok(Colour::Red(failure))
    }

    fn run(
        &self,
        trial: Trial,
        log: &mut Log,
        events: &Events,
        cancel: &CancellationToken,
    ) -> Result<Option<Failure>> {
        let mut station = self.workshop.station(Role::Gate)?;
        let mut first: Option<Failure> = None;
        // A retry starts from the tree again, so that it can't pass on what the last try left.
        for _ in 0..=self.workshop.config.gate_retries {
            match (self.run_once(&mut station, trial, log, events, cancel)?, &first) {
                (None, None) => return Ok(None),
                (None, Some(failure)) => {
                    events.warn(format!("flaky: {}, and then passed", failure.summary));
                    return Ok(None);
                }
                (failure, _) => first = first.or(failure),
            }
        }
        Ok(first)
    }

    fn run_once(
        &self,
        station: &mut Station,
        trial: Trial,
        log: &mut Log,
        events: &Events,
        cancel: &CancellationToken,
    ) -> Result<Option<Failure>> {
        let job = Job { tree: trial.tree, base: None, mounts: Vec::new(), events, cancel };
        if let Some(failure) = station.prepare(job, log)? {
            return Ok(Some(failure));
        }
        let own = self.entries.iter().map(|it| (it.name.as_deref().unwrap_or("gate"), &it.run));
        for (purpose, script) in own.chain(trial.checks.iter().map(|it| ("check", it))) {
            events.detail(format!("$ {}", text::one_line(script, 200)));
            if let Some(failure) = station.check(purpose, script, events, cancel, log)? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    fn key(&self, trial: Trial) -> String {
        let mut key = self.definition.clone();
        hash(&mut key, trial.checks);
        key.update(trial.tree);
        text::hex(&key.finalize())
    }

    fn reds(&self) -> MutexGuard<'_, VecDeque<(String, Failure)>> {
        self.reds.locked()
    }
}

/// Adds a list, so that no two different series of lists look alike.
fn hash(digest: &mut Sha256, list: impl IntoIterator<Item = impl AsRef<str>>) {
    for item in list {
        digest.update((item.as_ref().len() as u64).to_le_bytes());
        digest.update(item.as_ref());
    }
    digest.update(u64::MAX.to_le_bytes());
}
