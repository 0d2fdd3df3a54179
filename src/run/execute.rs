//! Running a step's agent or script in a sandbox, and reading what it left.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::step::{Ran, Turn};
use super::{Run, exchange};
use crate::agent::{self, Reply};
use crate::git::{Oid, Snapshot, files};
use crate::model::{Error, Event, Events, Level, Result, text};
use crate::sandbox::{Command, Exit, Limits, Output, Stream};
use crate::workflow::{Action, MarkerScanner};
use crate::workshop::{Job, Log, Role, Station};

/// Past this many passing events from one step, the rest is only in its log.
const MOST_DETAILS: usize = 500;
/// The system limits a variable's size. The input file has the whole id.
const LONGEST_ID: usize = 4096;

/// A step's log, and the search for its result marker.
struct Watched<'a> {
    log: &'a mut Log,
    markers: [MarkerScanner; 2],
}

impl Output for Watched<'_> {
    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.markers[usize::from(stream == Stream::Stderr)].push(bytes);
        self.log.write(stream, bytes);
    }
}

impl<'a> Run<'a> {
    /// The inner error is a fault of the step's prompt.
    pub(super) fn execute(&mut self, turn: &mut Turn) -> Result<Result<Ran>> {
        let step = turn.step;
        let (role, tree) = match step.writes_verdict {
            true => (Role::Review, self.tree_for_review()?),
            false => (Role::Work, self.checkpoint.tree),
        };
        let mut station = match self.station.take_if(|_| role == Role::Work) {
            Some(station) => station,
            None => self.open_station(role, tree, &mut turn.log)?,
        };
        let mut ran = match self.call(turn, &mut station)? {
            Ok(ran) => ran,
            Err(fault) => return Ok(Err(fault)),
        };
        let is_current = if step.discards_edits {
            role == Role::Work
                && matches!(station.snapshot()?, Snapshot::Taken { tree: left, .. } if left == tree)
        } else {
            self.take_edits(&mut station, tree, &mut ran)?;
            role == Role::Work
        };
        if is_current {
            self.station = Some(station);
        }
        if ran.exit == Exit::Cancelled { Err(Error::interrupted()) } else { Ok(Ok(ran)) }
    }

    /// The change with the base's agent settings, so that its author can't instruct its judge.
    fn tree_for_review(&self) -> Result<Oid> {
        let (repo, checkpoint) = (&self.runner.workshop.repo, &self.checkpoint);
        let mut undone = repo.changes(checkpoint.tree, repo.tree_of(checkpoint.base)?)?;
        undone.retain(|change| self.runner.protected.is_agent_setting(&change.name()));
        repo.edit_tree(checkpoint.tree, &undone)
    }

    fn open_station(&self, role: Role, tree: Oid, log: &mut Log) -> Result<Station<'a>> {
        let mut mounts = Vec::new();
        for mount in
            self.runner.agents.into_iter().flat_map(|it| it.values()).flat_map(|it| it.mounts())
        {
            if !mounts.contains(&mount) {
                mounts.push(mount);
            }
        }
        let (base, events, cancel) = (Some(self.checkpoint.base), &self.events, &self.cancel);
        let mut station = self.runner.workshop.station(role)?;
        match station.prepare(Job { tree, base, mounts, events, cancel }, log)? {
            // The change may be what broke it, and then the agent can mend it.
            Some(failure) if self.has_changes()? || self.runner.allows_red_base => {
                events.warn(failure.summary);
            }
            Some(failure) => {
                return Err(Error::unusable(failure).hint("correct `sandbox.setup`"));
            }
            None => {}
        }
        Ok(station)
    }

    /// Makes the files that the step changed since `tree` part of the run's change.
    fn take_edits(&mut self, station: &mut Station, tree: Oid, ran: &mut Ran) -> Result<()> {
        let (mut left, left_out) = match station.snapshot()? {
            Snapshot::Taken { tree, left_out } => (tree, left_out),
            Snapshot::Refused(reason) => {
                (ran.failure, ran.marker) = (Some(reason), None);
                return Ok(());
            }
        };
        if !left_out.is_empty() {
            let paths = text::some_of(&left_out);
            self.events.warn(format!("edits in submodules are no part of the change: {paths}"));
        }
        if tree != self.checkpoint.tree {
            let repo = &self.runner.workshop.repo;
            left = repo.edit_tree(self.checkpoint.tree, &repo.changes(tree, left)?)?;
        }
        if self.checkpoint.move_to(left) {
            self.station = None;
        }
        Ok(())
    }

    fn call(&self, turn: &mut Turn, station: &mut Station) -> Result<Result<Ran>> {
        let (step, workshop) = (turn.step, self.runner.workshop);
        let env = self.hand_over(turn, station)?;
        let budgets = &workshop.config.budgets;
        let timeout = step.timeout.or(budgets.step_timeout).filter(|it| !it.is_zero());
        let limits = Limits { timeout, idle: budgets.idle_timeout, cancel: self.cancel.clone() };
        let prompt = match &step.action {
            Action::Agent { prompt } => match self.render(prompt, turn.launch, &env, station)? {
                Ok(prompt) => turn.keep("prompt.md", &prompt).map(|()| prompt)?,
                Err(fault) => return Ok(Err(fault)),
            },
            _ => String::new(),
        };
        turn.log.begin("");
        let events = &thinned(&self.events);
        let mut log = Watched { log: &mut turn.log, markers: Default::default() };
        let agent = self.runner.agents.and_then(|it| it.get(&step.name));
        let Reply { exit, failure, output } = match (&step.action, agent) {
            (Action::Script { run }, _) => {
                let egress = Some(workshop.gateway.open(events));
                let exit = station
                    .exec(Command { env, limits, egress, ..Command::shell(run) }, &mut log)?;
                let failure = (!exit.success()).then(|| format!("the script {exit}"));
                Reply { exit, failure, output: None }
            }
            (_, Some(agent)) => {
                let (prompt, schema) = (&prompt, &exchange::schema(step));
                let turn = agent::Turn { prompt, env, schema, limits, log: &mut log, events };
                station.with_session(async |session| agent.run(session, turn).await)?
            }
            _ => return Err(Error::usage(format!("nothing can run step `{}`", step.name))),
        };
        let [stdout, stderr] = log.markers.map(MarkerScanner::finish);
        let marker = stdout.or(stderr.filter(|_| agent.is_none()));
        let output =
            output.map_or_else(|| exchange::read_output(&station.exchange()), |it| Ok(Some(it)));
        if let Ok(Some(output)) = &output {
            let shown = exchange::redact(output.clone().into(), &workshop.secrets);
            turn.keep(exchange::OUTPUT, &format!("{shown:#}\n"))?;
        }
        Ok(Ok(Ran { exit, failure, marker, output }))
    }

    /// Writes the step's input, and gives its variables.
    fn hand_over(&self, turn: &Turn, station: &mut Station) -> Result<Vec<(String, String)>> {
        let (workshop, launch) = (self.runner.workshop, turn.launch);
        let input = json!({
            "task": self.task,
            "state": self.checkpoint.session.to_json(),
            "run_id": self.id,
            "step": launch.step,
            "iteration": launch.iteration,
        });
        let input = format!("{:#}\n", exchange::redact(input, &workshop.secrets));
        turn.keep(exchange::INPUT, &input)?;
        let folder = station.exchange();
        files::clear(&folder, &[])?;
        files::create(
            &folder.join(exchange::INPUT),
            input.as_bytes(),
            false,
            workshop.sandbox.owner(),
        )?;

        let inside = station.session()?.exchange();
        let path = |name: &str| inside.join(name).to_string_lossy().into_owned();
        let id = self.task.id.as_str().chars().filter(|it| *it != '\0');
        let variables = [
            ("CLOCHE_TASK_ID", id.take(LONGEST_ID).collect()),
            ("CLOCHE_RUN_ID", self.id.to_string()),
            ("CLOCHE_STEP", launch.step.clone()),
            ("CLOCHE_ITERATION", launch.iteration.to_string()),
            ("CLOCHE_INPUT", path(exchange::INPUT)),
            ("CLOCHE_OUTPUT", path(exchange::OUTPUT)),
        ];
        Ok(variables.map(|(name, value)| (name.to_owned(), value)).to_vec())
    }
}

fn thinned(events: &Events) -> Events {
    let (events, details) = (events.clone(), AtomicUsize::new(0));
    Events::new(move |record| {
        let is_detail = matches!(record.event, Event::Log { level: Level::Detail, .. });
        if !is_detail || details.fetch_add(1, Ordering::Relaxed) < MOST_DETAILS {
            events.emit(record.event);
        }
    })
}
