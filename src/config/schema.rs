//! Every setting, with its built-in value.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// `None` until the user has chosen: an empty list opts out knowingly.
    pub gate: Option<Vec<GateEntry>>,
    /// How often a red gate command is run again before it counts as red.
    pub gate_retries: u32,
    pub workflow: String,
    pub tracker: TrackerConfig,
    pub sandbox: SandboxConfig,
    pub agents: BTreeMap<String, AgentConfig>,
    pub budgets: Budgets,
    pub protect: Vec<String>,
    pub retention: Retention,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateEntry {
    /// What the command is for, such as `build` or `test`.
    pub name: Option<String>,
    pub run: String,
}

#[derive(Clone, Debug, Default)]
pub struct TrackerConfig {
    pub kind: TrackerKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TrackerKind {
    #[default]
    Auto,
    BeadsFile,
}

#[derive(Clone, Debug, Default)]
pub struct SandboxConfig {
    pub kind: SandboxKind,
    pub image: Option<String>,
    pub setup: Vec<String>,
    /// Paths in the workspace, or in the sandbox's HOME when they start with `~/`.
    pub cache: Vec<String>,
    pub network_allow: Vec<String>,
    pub env: Vec<String>,
    /// In bytes. `None` is the sandbox's own default.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SandboxKind {
    #[default]
    Auto,
    Docker,
    Bubblewrap,
    Local,
}

#[derive(Clone, Debug)]
pub struct AgentConfig {
    pub kind: AgentKind,
    pub cmd: Vec<String>,
    pub model: Option<String>,
    pub extra_args: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentKind {
    Claude,
    Command,
}

#[derive(Clone, Debug, Default)]
pub struct Budgets {
    pub max_iterations: u32,
    pub max_runs: u32,
    /// `None` is no limit.
    pub step_timeout: Option<Duration>,
    /// How long a step may go without output or network traffic. `None` is no limit.
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Retention {
    pub keep_last: u32,
    pub keep_days: u32,
}
