//! Agent adapters.

mod claude;
mod command;
mod lines;
mod narrator;
mod probe;
pub mod rules;
mod script;
pub mod skills;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

use self::claude::Claude;
use self::command::CommandAgent;
use crate::config::{AgentConfig, AgentKind};
use crate::gateway::{Gateway, Meter};
use crate::model::{Events, Result, Secrets};
use crate::sandbox::{Exit, Limits, Mount, Output, Sandbox, Session, Spec};

/// What an agent needs to get ready.
pub struct Context<'a> {
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub gateway: &'a Gateway,
    /// Folders for a trial session. The workspace may be empty.
    pub probe: &'a Spec,
    pub repo_root: &'a Path,
    /// Workspaces are made from commits, so a script that is not committed won't be there.
    pub needs_commits: bool,
    pub secrets: &'a Secrets,
    pub events: &'a Events,
}

/// Readies the agent `agents.<name>`, and checks all that can be checked without calling a model.
pub async fn connect(
    name: &str,
    config: &AgentConfig,
    context: &Context<'_>,
) -> Result<Arc<dyn Agent>> {
    let agent: Result<Arc<dyn Agent>> = match config.kind {
        AgentKind::Claude => {
            Claude::connect(name, config, context).await.map(|it| Arc::new(it) as _)
        }
        AgentKind::Command => {
            CommandAgent::connect(name, config, context).await.map(|it| Arc::new(it) as _)
        }
    };
    agent.map_err(|error| error.context(format!("agent `{name}`")))
}

#[async_trait]
pub trait Agent: Send + Sync {
    /// What its sessions need from the host, such as the host's copy of the program.
    fn mounts(&self) -> Vec<Mount>;

    /// An error is a fault of the machine or the provider, and so no verdict on the task.
    async fn run(&self, session: &mut Session, turn: Turn<'_>) -> Result<Reply>;
}

/// One call of an agent.
pub struct Turn<'a> {
    pub prompt: &'a str,
    /// The step's `CLOCHE_*` variables.
    pub env: Vec<(String, String)>,
    /// The JSON Schema of the object that the step may write.
    pub schema: &'a Value,
    pub limits: Limits,
    /// The step's log.
    pub log: &'a mut dyn Output,
    pub events: &'a Events,
    pub meter: Meter,
}

impl Turn<'_> {
    /// For `Gateway::open_model`, which counts the turn's tokens against it.
    pub fn meter(&self) -> Meter {
        self.meter.clone()
    }
}

#[derive(Debug)]
pub struct Reply {
    pub exit: Exit,
    /// Why the agent did not finish, whatever its exit code.
    pub failure: Option<String>,
    /// Its structured output. A command agent writes to `CLOCHE_OUTPUT` instead.
    pub output: Option<Map<String, Value>>,
}
