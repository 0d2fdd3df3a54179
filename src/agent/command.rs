//! The `command` agent: any program that reads a prompt and edits files.

use std::path::Path;

use async_trait::async_trait;

use super::probe::{Probe, install_hint};
use super::{Agent, Context, Reply, Turn, script};
use crate::config::AgentConfig;
use crate::gateway::Gateway;
use crate::model::{Error, Result};
use crate::sandbox::{Command, Mount, Session};

pub struct CommandAgent {
    argv: Vec<String>,
    model: Option<String>,
    gateway: Gateway,
}

impl CommandAgent {
    pub async fn connect(name: &str, config: &AgentConfig, context: &Context<'_>) -> Result<Self> {
        let Some(program) = config.cmd.first() else {
            return Err(Error::usage("a command agent needs `cmd`")
                .hint(format!("set `agents.{name}.cmd`, as in `[sh, agent.sh]`")));
        };
        let argv = [config.cmd.as_slice(), &config.extra_args].concat();
        let script = script::named_by(&argv, context.repo_root);
        if let Some(script) =
            script.filter(|it| context.needs_commits && Path::new(it).is_relative())
        {
            script::check_committed(script, script == program, context)?;
        }

        let mut probe = Probe::start(context, &[]).await?;
        let is_in_workspace = program.contains('/') && Path::new(program).is_relative();
        if !is_in_workspace && !probe.has_program(program).await? {
            return Err(Error::unusable(format!("the sandbox has no program `{program}`"))
                .hint(format!("{}, or correct `agents.{name}.cmd`", install_hint(context, "it"))));
        }
        if let Some(script) = script.filter(|it| Path::new(it).is_absolute() && it != program)
            && !probe.has_file(script).await?
        {
            return Err(Error::unusable(format!("the sandbox has no file `{script}`")).hint(
                "commit the script, and name it by its path from the repository's root in `cmd`",
            ));
        }
        Ok(Self { argv, model: config.model.clone(), gateway: context.gateway.clone() })
    }
}

#[async_trait]
impl Agent for CommandAgent {
    fn mounts(&self) -> Vec<Mount> {
        Vec::new()
    }

    async fn run(&self, session: &mut Session, turn: Turn<'_>) -> Result<Reply> {
        let mut env = turn.env;
        env.extend(self.model.clone().map(|model| ("CLOCHE_MODEL".to_owned(), model)));
        let command = Command {
            argv: self.argv.clone(),
            env,
            stdin: turn.prompt.into(),
            limits: turn.limits,
            egress: Some(self.gateway.open(turn.events)),
        };
        let exit = session.exec(command, turn.log).await?;
        let failure = (!exit.success()).then(|| format!("the agent {exit}"));
        Ok(Reply { exit, failure, output: None })
    }
}
