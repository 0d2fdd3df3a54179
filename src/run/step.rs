//! One step: its gate, its command, and what follows from how that ended.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::Run;
use super::ending::Halt;
use super::exchange;
use super::session::{Cause, Said};
use crate::gate::{Colour, Trial};
use crate::git::files::At;
use crate::model::{Decision, Error, ErrorKind, Event, Result, Verdict, text};
use crate::sandbox::Exit;
use crate::store::StepRecord;
use crate::workflow::{Action, Launch, Step};
use crate::workshop::Log;

const FAIL: &str = "fail";
const LONGEST_DIFF: usize = 4 << 20;

/// A step that is under way.
pub(super) struct Turn<'a> {
    pub step: &'a Step,
    pub launch: &'a Launch,
    pub log: Log,
    /// What the paths of its files start with.
    stem: PathBuf,
}

impl Turn<'_> {
    /// Keeps `content` among the run's files.
    pub fn keep(&self, ending: &str, content: &str) -> Result<()> {
        let path = self.stem.with_added_extension(ending);
        std::fs::write(&path, content).at("write", &path)
    }
}

/// How a step's command ended.
pub(super) struct Ran {
    pub exit: Exit,
    /// Why it did not finish, whatever its exit code.
    pub failure: Option<String>,
    pub marker: Option<String>,
    pub output: Result<Option<Map<String, Value>>, String>,
}

impl Run<'_> {
    /// Runs a step and stores the checkpoint after it. After an error the stored one still stands.
    pub(super) fn step(&mut self, launch: &Launch) -> Result<()> {
        let (store, workflow) = (self.runner.lander.store, self.runner.workflow);
        if self.cancel.is_cancelled() {
            return Err(Error::interrupted());
        }
        let (step_name, iteration) = (launch.step.clone(), launch.iteration);
        let number = store.begin_step(&self.id, &step_name, iteration)?;
        self.events.emit(Event::StepStarted {
            step_name: step_name.clone(),
            step_number: number,
            iteration,
        });

        let stored = self.perform_and_log(launch, number).and_then(|result| {
            let checkpoint = &mut self.checkpoint;
            checkpoint.engine.complete(workflow, launch.id, &result);
            checkpoint.last_step = Some((number, step_name.clone()));
            let (commit, progress) = (checkpoint.commit.clone(), checkpoint.progress()?);
            store.end_step(&self.id, number, &result, commit, Some(&progress))?;
            Ok(result)
        });
        let result = stored.clone().unwrap_or_else(|error| {
            let word = if error.kind == ErrorKind::Interrupted { "interrupted" } else { "error" };
            // If this fails too, the step shows as uncertain.
            let _ = store.end_step(&self.id, number, word, None, None);
            word.to_owned()
        });
        self.events.emit(Event::StepCompleted { step_name, iteration, result });
        stored.map(drop)
    }

    fn perform_and_log(&mut self, launch: &Launch, number: u32) -> Result<String> {
        let workshop = self.runner.workshop;
        let step = self.runner.workflow.step(&launch.step);
        let step =
            step.ok_or_else(|| Error::usage(format!("there is no step `{}`", launch.step)))?;
        let stem = self.folder.join(StepRecord::file_stem(number, &step.name));
        let log = Log::create(&stem.with_added_extension("log"), &workshop.secrets)?;
        let (mut turn, before) = (Turn { step, launch, log, stem }, self.checkpoint.tree);

        let mut result = self.perform(&mut turn);
        if result.is_ok() && self.checkpoint.tree != before {
            result = self.keep_edits(&turn, before).and(result);
        }
        let logged = turn.log.finish();
        result.and_then(|result| logged.map(|()| result))
    }

    fn keep_edits(&mut self, turn: &Turn, before: crate::git::Oid) -> Result<()> {
        let workshop = self.runner.workshop;
        let patch = workshop.repo.patch(before, self.checkpoint.tree, LONGEST_DIFF)?;
        turn.keep("diff", &workshop.secrets.redact(&String::from_utf8_lossy(&patch)))?;
        self.pin()
    }

    /// Gives the step's result.
    fn perform(&mut self, turn: &mut Turn) -> Result<String> {
        let step = turn.step;
        if step.gate || matches!(step.action, Action::Gate) {
            if !self.passes_gate(turn)? {
                return Ok(FAIL.to_owned());
            }
            if matches!(step.action, Action::Gate) {
                return Ok(self.pass_unreviewed(step));
            }
        }
        let is_agent = matches!(step.action, Action::Agent { .. });
        let has_passed = self.checkpoint.session.verdict() == Some(Verdict::Pass);
        if is_agent && step.writes_decision && !step.writes_verdict && has_passed {
            return self.decide(Decision::Close);
        }
        if step.writes_verdict {
            self.checkpoint.session.set_verdict(None);
        }
        match self.execute(turn)? {
            Ok(ran) => self.conclude(turn, ran),
            Err(fault) => Ok(self.halt(Halt::Failed(format!("step `{}`: {fault}", step.name)))),
        }
    }

    fn passes_gate(&mut self, turn: &mut Turn) -> Result<bool> {
        if self.checkpoint.has_worked && !self.has_changes()? {
            self.halt(Halt::NoChanges);
            return Ok(false);
        }
        let trial = Trial { tree: self.checkpoint.tree, checks: &self.checks() };
        let colour = self.runner.gate.judge(trial, &mut turn.log, &self.events, &self.cancel)?;
        let session = &mut self.checkpoint.session;
        session.forget_notes();
        let Colour::Red(failure) = colour else {
            session.forget_setback();
            return Ok(true);
        };
        self.events.info(&failure.summary);
        let cause = Cause::Gate(failure.summary.clone());
        session.set_back(&failure.summary, &failure.output, Some(cause));
        if turn.step.writes_verdict {
            session.set_verdict(Some(Verdict::Fail));
        }
        Ok(false)
    }

    /// The result of a step that is the gate and nothing else.
    fn pass_unreviewed(&mut self, step: &Step) -> String {
        if step.writes_verdict {
            self.checkpoint.session.set_verdict(Some(Verdict::Pass));
        }
        step.result_for(true, None)
    }

    fn conclude(&mut self, turn: &mut Turn, ran: Ran) -> Result<String> {
        let (step, Ran { exit, mut failure, marker, output }) = (turn.step, ran);
        let is_agent = matches!(step.action, Action::Agent { .. });
        if matches!(exit, Exit::TimedOut | Exit::Idle) {
            self.set_back(turn, &format!("step `{}` {exit}", step.name))?;
            return Ok("timeout".to_owned());
        }
        let mut said = Said::default();
        match output.and_then(|it| it.map(|output| self.take(turn, output)).transpose()) {
            Ok(taken) => said = taken.unwrap_or_default(),
            Err(fault) => _ = failure.get_or_insert(format!("its output is unusable: {fault}")),
        }
        if let Some(question) = said.question {
            self.halt(Halt::Question(question));
            return Ok(step.result_for(true, None));
        }
        // What a command says counts only if it got to its end, unless it speaks against the change.
        let verdict = said.verdict.filter(|it| failure.is_none() || *it != Verdict::Pass);
        let secrets = &self.runner.workshop.secrets;
        let failure = failure.map(|it| format!("in step `{}`, {}", step.name, secrets.redact(&it)));
        let marker = marker.map(|it| secrets.redact(&it).into_owned());

        if let Some(verdict) = verdict {
            return Ok(self.record_verdict(verdict));
        }
        if step.writes_verdict && is_agent {
            let reason = failure.unwrap_or_else(|| format!("step `{}` gave no verdict", step.name));
            self.set_back(turn, &reason)?;
            return Ok(self.halt(Halt::Failed(reason)));
        }
        if step.writes_decision && !step.writes_verdict {
            failure.inspect(|reason| self.events.warn(format!("{reason}; going on")));
            let has_passed = self.checkpoint.session.verdict() == Some(Verdict::Pass);
            let default = if has_passed { Decision::Close } else { Decision::Continue };
            let chosen = said.decision.filter(|it| has_passed || *it != Decision::Close);
            return self.decide(chosen.unwrap_or(default));
        }
        match &failure {
            Some(reason) => self.set_back(turn, reason)?,
            None => self.checkpoint.has_worked |= !step.discards_edits && is_agent,
        }
        Ok(step.result_for(failure.is_none(), marker.as_deref()))
    }

    fn take(&mut self, turn: &Turn, output: Map<String, Value>) -> Result<Said, String> {
        let output = exchange::redact_members(output, &self.runner.workshop.secrets);
        let said = self.checkpoint.session.merge(turn.step, output)?;
        for key in &said.refused {
            self.events.warn(format!("step `{}` may not set `{key}`; ignored", turn.step.name));
        }
        Ok(said)
    }

    fn record_verdict(&mut self, verdict: Verdict) -> String {
        let session = &mut self.checkpoint.session;
        session.set_verdict(Some(verdict));
        if verdict == Verdict::Pass {
            return "pass".to_owned();
        }
        let notes = session.text("notes");
        let gist = text::one_line(&notes, 200);
        let reason =
            format!("the verdict is {verdict}{}{gist}", if gist.is_empty() { "" } else { ": " });
        session.set_back(&reason, if gist == notes { "" } else { &notes }, None);
        self.events.info(reason);
        FAIL.to_owned()
    }

    fn decide(&mut self, decision: Decision) -> Result<String> {
        self.checkpoint.session.set_decision(decision);
        if decision == Decision::Rollback {
            self.checkpoint.move_to(self.runner.workshop.repo.tree_of(self.checkpoint.base)?);
            self.checkpoint.has_worked = false;
            self.station = None;
        }
        Ok(decision.to_string())
    }

    fn set_back(&mut self, turn: &mut Turn, reason: &str) -> Result<()> {
        let output = turn.log.excerpt();
        let is_agent = matches!(turn.step.action, Action::Agent { .. });
        let cause = (is_agent && !self.has_changes()?).then(|| {
            let last = output.lines().rfind(|it| !it.trim().is_empty());
            Cause::Agent(match last {
                Some(line) => format!("{reason}: {}", text::one_line(line, 200)),
                None => reason.to_owned(),
            })
        });
        turn.log.note(&format!("[{reason}]"));
        self.checkpoint.session.set_back(reason, &output, cause);
        self.events.info(reason);
        Ok(())
    }

    fn halt(&mut self, halt: Halt) -> String {
        self.checkpoint.halt = Some(halt);
        FAIL.to_owned()
    }
}
