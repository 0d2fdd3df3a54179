//! Agent adapters.

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::model::{Events, Result};
use crate::sandbox::{Exit, Limits, Mount, Output, Session};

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
}

pub struct Reply {
    pub exit: Exit,
    /// Why the agent did not finish, whatever its exit code.
    pub failure: Option<String>,
    /// Its structured output. A command agent writes to `CLOCHE_OUTPUT` instead.
    pub output: Option<Map<String, Value>>,
}
