//! What a prompt's template can draw on.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::Run;
use crate::model::{Error, Result, Secrets, Task, text};
use crate::sandbox::{Command, Exit, Limits, Output, Session, Stream};
use crate::store::StepRecord;
use crate::workflow::{Launch, Scope, Template};
use crate::workshop::Station;

const LONGEST_DIFF: usize = 400_000;
const LONGEST_INSERT: usize = 1 << 20;
const COMMAND_TIME: Duration = Duration::from_secs(30);

impl Run<'_> {
    /// The inner error is the template's fault, and the outer one the machine's.
    pub(super) fn render(
        &self,
        template: &Template,
        launch: &Launch,
        env: &[(String, String)],
        station: &mut Station,
    ) -> Result<Result<String>> {
        let workdir = station.session()?.workspace().to_string_lossy().into_owned();
        let mut variables = HashMap::from([("workdir", workdir)]);
        for name in template.variables() {
            variables.extend(self.variable(name, launch)?.map(|value| (name, value)));
        }
        let (cancel, secrets) = (&self.cancel, &self.runner.workshop.secrets);
        station.with_session(async |session| {
            match template.render(&mut InSandbox { variables, session, env, cancel, secrets }).await
            {
                Err(error) if error.kind != crate::model::ErrorKind::Usage => Err(error),
                prompt => Ok(prompt.map(|it| secrets.redact(&it).into_owned())),
            }
        })
    }

    /// Built-in names come first, so that no step's output can stand in for the task or the diff.
    fn variable(&self, name: &str, launch: &Launch) -> Result<Option<String>> {
        let (task, checkpoint, workshop) = (&self.task, &self.checkpoint, self.runner.workshop);
        Ok(Some(match name {
            "workdir" => return Ok(None),
            "task_id" => text::one_line(task.id.as_str(), 200),
            "task_title" => task.title.clone(),
            "task_description" => task.description.clone(),
            "task" => describe(task),
            "criteria" => task.acceptance_criteria.clone(),
            "checks" => self.checks().join("\n"),
            "gate" => workshop.config.gate()?.iter().map(|it| format!("{}\n", it.run)).collect(),
            "protected" => self.runner.protected.describe(),
            "diff" => {
                let base = workshop.repo.tree_of(checkpoint.base)?;
                let patch = workshop.repo.patch(base, checkpoint.tree, LONGEST_DIFF)?;
                workshop.secrets.redact(&String::from_utf8_lossy(&patch)).into_owned()
            }
            "iteration" => launch.iteration.to_string(),
            "max_iterations" => checkpoint.engine.max_iterations().to_string(),
            "run_id" => self.id.to_string(),
            "step_name" => launch.step.clone(),
            "prev_output" => self.previous_output(),
            "plan" | "summary" | "notes" | "verdict" | "last_failure" => {
                checkpoint.session.text(name)
            }
            _ => return Ok(checkpoint.session.get(name)),
        }))
    }

    fn previous_output(&self) -> String {
        let Some((number, name)) = &self.checkpoint.last_step else { return String::new() };
        let log = self.folder.join(StepRecord::file_stem(*number, name) + ".log");
        let bytes = std::fs::read(log).unwrap_or_default();
        text::head_and_tail(&String::from_utf8_lossy(&bytes), LONGEST_INSERT).into_owned()
    }
}

/// All that a task says, with what people and earlier runs have added.
fn describe(task: &Task) -> String {
    let mut parts = vec![format!("# {}", task.title), task.description.clone()];
    for (heading, text) in [("Design", &task.design), ("Notes", &task.notes)] {
        parts.extend((!text.trim().is_empty()).then(|| format!("## {heading}\n\n{text}")));
    }
    for comment in &task.comments {
        let heading = match comment.is_from_cloche() {
            true => "An earlier run".to_owned(),
            false => format!("Comment by {}", text::one_line(&comment.author, 80)),
        };
        parts.push(format!("## {heading}\n\n{}", comment.prose()));
    }
    parts.retain(|it| !it.trim().is_empty());
    parts.join("\n\n")
}

struct InSandbox<'a> {
    variables: HashMap<&'a str, String>,
    session: &'a mut Session,
    env: &'a [(String, String)],
    cancel: &'a CancellationToken,
    secrets: &'a Secrets,
}

impl InSandbox<'_> {
    async fn capture(&mut self, command: Command, what: String) -> Result<String> {
        let limits =
            Limits { timeout: Some(COMMAND_TIME), idle: None, cancel: self.cancel.clone() };
        let (command, mut captured) =
            (Command { limits, env: self.env.to_vec(), ..command }, Captured::default());
        let exit = self.session.exec(command, &mut captured).await?;
        // Before anything cuts the text, and with it a secret.
        let redact =
            |bytes: Vec<u8>| self.secrets.redact(&String::from_utf8_lossy(&bytes)).into_owned();
        let is_whole = captured.0[0].len() <= LONGEST_INSERT;
        let [stdout, stderr] = captured.0.map(redact);
        match exit {
            Exit::Cancelled => Err(Error::interrupted()),
            Exit::Code(0) if is_whole => Ok(stdout),
            Exit::Code(0) => Err(Error::usage(format!("{what} gave more than 1 MiB"))),
            exit => Err(Error::usage(format!("{what} {exit}: {}", text::one_line(&stderr, 300)))),
        }
    }
}

#[async_trait]
impl Scope for InSandbox<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    async fn shell(&mut self, command: &str) -> Result<String> {
        let what = format!("the prompt's command `{}`", text::one_line(command, 100));
        self.capture(Command::shell(command), what).await
    }

    /// Read in the sandbox, where a symlink leads to nothing of the host's.
    async fn file(&mut self, path: &str) -> Result<String> {
        let argv = ["cat", "--", path].map(String::from).to_vec();
        let what = format!("reading the prompt's file `{}`", text::one_line(path, 100));
        self.capture(Command { argv, ..Command::default() }, what).await
    }
}

/// Stdout and stderr, each to one byte past the limit.
#[derive(Default)]
struct Captured([Vec<u8>; 2]);

impl Output for Captured {
    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let kept = &mut self.0[usize::from(stream == Stream::Stderr)];
        kept.extend_from_slice(&bytes[..bytes.len().min(LONGEST_INSERT + 1 - kept.len())]);
    }
}
