//! The `acp` agent: any program that speaks the Agent Client Protocol on its stdio.

mod client;
mod presets;
mod rpc;
mod updates;

use async_trait::async_trait;
use serde_json::{Value, json};

use self::client::{Client, Errand};
use self::presets::Preset;
use self::rpc::Rpc;
use super::driver::{Adapter, Call};
use super::ending::Ending;
use super::json_lines::{JsonLines, Mouth};
use super::narrator::Narrator;
use super::probe::Probe;
use super::{Context, output};
use crate::config::{AgentConfig, McpServer};
use crate::model::Result;
use crate::sandbox::{Exit, Mount, Session};

pub struct Acp {
    name: String,
    config: AgentConfig,
    preset: Preset,
    argv: Vec<String>,
    /// As `session/new` takes them.
    servers: Vec<Value>,
}

impl Acp {
    pub async fn connect(name: &str, config: &AgentConfig, context: &Context<'_>) -> Result<Self> {
        let preset = Preset::of(config.kind);
        let argv = preset.argv(config);
        let mut probe = Probe::checking(name, &argv, context).await?;
        let servers = probe.find_servers(name, &config.mcp, context).await?;
        let servers = servers.iter().map(|(name, server)| describe(name, server)).collect();
        Ok(Self { name: name.to_owned(), config: config.clone(), preset, argv, servers })
    }
}

#[async_trait]
impl Adapter for Acp {
    fn title(&self) -> &str {
        self.preset.title
    }

    fn mount(&self) -> Option<Mount> {
        None
    }

    /// The client reminds it while it is still running, as not every agent can resume.
    fn needs_reminding(&self) -> bool {
        false
    }

    async fn call(
        &self,
        session: &mut Session,
        call: Call<'_>,
        narrator: Narrator<'_>,
    ) -> Result<Ending> {
        let mut command = call.command;
        command.argv = self.argv.clone();
        command.env.extend(presets::settings(
            &self.config,
            call.endpoint.as_ref(),
            call.referee.permissions,
        ));
        let stop = command.limits.cancel.clone();
        command.limits.cancel = stop.child_token();

        let model = self.config.model.as_deref().filter(|_| self.preset.asks_for_model());
        let choices = [("model", model), ("mode", self.config.mode.as_deref())];
        let errand = Errand {
            agent: &self.name,
            place: json!({ "cwd": session.workspace().to_string_lossy(), "mcpServers": self.servers }),
            resume: call.resume,
            choices: choices.into_iter().filter_map(|(key, it)| Some((key, it?))).collect(),
            prompt: output::with_request(call.prompt, call.schema),
            schema: call.schema,
        };
        let (mouth, input) = Mouth::open();
        let client =
            Client::start(errand, Rpc::new(mouth, command.limits.cancel.clone()), call.referee);
        let mut output = JsonLines::new(client, narrator);
        let exit = session.converse(command, Some(input), &mut output).await?;

        let mut read = output.finish();
        let last_words = read.last_words();
        // Once it has answered, how it goes away is of no account.
        let is_over = read.listener.is_over() && !stop.is_cancelled();
        let exit = if is_over { Exit::Code(0) } else { exit };
        read.listener.ending(exit, last_words, &mut read.narrator)
    }
}

fn describe(name: &str, server: &McpServer) -> Value {
    match server {
        McpServer::Program { cmd, env } => {
            let env: Vec<_> =
                env.iter().map(|(name, it)| json!({ "name": name, "value": it })).collect();
            json!({ "name": name, "command": cmd[0], "args": cmd[1..], "env": env })
        }
        McpServer::Url(url) => json!({ "type": "http", "name": name, "url": url, "headers": [] }),
    }
}
