//! The `command` agent: any program that reads a prompt and edits files. `claw` is a preset of it.

use async_trait::async_trait;

use super::Context;
use super::driver::{Adapter, Call};
use super::ending::{End, Ending};
use super::narrator::Narrator;
use super::probe::Probe;
use super::program::{strings, variables};
use crate::config::{AgentConfig, AgentKind, Permissions};
use crate::model::Result;
use crate::sandbox::{Command, Mount, Session};

pub struct CommandAgent {
    argv: Vec<String>,
    model: Option<String>,
    is_claw: bool,
}

impl CommandAgent {
    pub async fn connect(name: &str, config: &AgentConfig, context: &Context<'_>) -> Result<Self> {
        let is_claw = config.kind == AgentKind::Claw;
        let cmd = if is_claw { config.cmd_or(&["claw"]) } else { config.cmd.clone() };
        let argv = [cmd.as_slice(), &config.extra_args].concat();
        Probe::checking(name, &argv, context).await?;
        Ok(Self { argv, model: config.model.clone(), is_claw })
    }

    fn claw_flags(&self, permissions: Permissions) -> Vec<String> {
        let mode = match permissions {
            Permissions::ReadOnly => "read-only",
            Permissions::Approve => "workspace-write",
            Permissions::Unrestricted => "danger-full-access",
        };
        let model = self.model.iter().flat_map(|model| ["--model", model]);
        strings(model.chain(["--permission-mode", mode, "prompt", "--output-format", "json"]))
    }
}

#[async_trait]
impl Adapter for CommandAgent {
    fn title(&self) -> &str {
        if self.is_claw { "claw" } else { "the agent" }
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
        let permissions = call.referee.permissions;
        let mut command =
            Command { argv: self.argv.clone(), stdin: call.prompt.into(), ..call.command };
        command.env.extend(variables([("CLOCHE_PERMISSIONS", permissions.as_str())]));
        command.env.extend(variables(self.model.as_deref().map(|model| ("CLOCHE_MODEL", model))));
        if self.is_claw {
            command.argv.extend(self.claw_flags(permissions));
        }
        let exit = session.exec(command, &mut narrator).await?;
        Ok(Ending { exit, end: End::Finished, conversation: None, output: None })
    }
}
