//! The `command` agent: any program that reads a prompt and edits files.

use async_trait::async_trait;

use super::Context;
use super::driver::{Adapter, Call};
use super::ending::{End, Ending};
use super::narrator::Narrator;
use super::probe::Probe;
use super::program::variables;
use crate::config::AgentConfig;
use crate::model::Result;
use crate::sandbox::{Command, Mount, Session};

pub struct CommandAgent {
    argv: Vec<String>,
    model: Option<String>,
}

impl CommandAgent {
    pub async fn connect(name: &str, config: &AgentConfig, context: &Context<'_>) -> Result<Self> {
        let argv = [config.cmd.as_slice(), &config.extra_args].concat();
        Probe::checking(name, &argv, context).await?;
        Ok(Self { argv, model: config.model.clone() })
    }

    pub fn command(&self, call: Call<'_>) -> Command {
        let permissions = call.referee.permissions;
        let mut command =
            Command { argv: self.argv.clone(), stdin: call.prompt.into(), ..call.command };
        command.env.extend(variables([("CLOCHE_PERMISSIONS", permissions.as_str())]));
        command.env.extend(variables(self.model.as_deref().map(|model| ("CLOCHE_MODEL", model))));
        command
    }
}

#[async_trait]
impl Adapter for CommandAgent {
    fn title(&self) -> &str {
        "the agent"
    }

    fn mount(&self) -> Option<Mount> {
        None
    }

    fn needs_reminding(&self) -> bool {
        false
    }

    async fn call(
        &self,
        session: &mut Session,
        call: Call<'_>,
        mut narrator: Narrator<'_>,
    ) -> Result<Ending> {
        let exit = session.exec(self.command(call), &mut narrator).await?;
        Ok(Ending { exit, end: End::Finished, conversation: None, output: None })
    }
}
