//! Where commands run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::config::SandboxKind;
use crate::gateway::Egress;
use crate::model::Result;

/// A way of running commands: Docker, bubblewrap or `local`.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Never `Auto`.
    fn kind(&self) -> SandboxKind;

    /// Changes when the tools that commands see do, as with a rebuilt image.
    fn identity(&self) -> String;

    /// Where commands find a mounted path.
    fn inside(&self, mount: &Mount) -> PathBuf;

    async fn start(&self, spec: &Spec) -> Result<Session>;

    /// Ends what earlier processes left running for this repository, and says how many there were.
    /// The caller holds the repository's lock.
    async fn sweep(&self) -> Result<usize>;

    /// Waits until every dropped session is gone.
    async fn settle(&self);
}

/// The host folders that a session works in. All exist, and are writable.
#[derive(Clone, Debug)]
pub struct Spec {
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// Holds a step's input and output files.
    pub exchange: PathBuf,
    pub mounts: Vec<Mount>,
}

/// A host file or folder that commands can read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub host: PathBuf,
    /// One path component.
    pub name: String,
}

/// A started sandbox. Dropping it ends it.
pub struct Session {}

impl Session {
    /// The workspace, as commands see it.
    pub fn workspace(&self) -> &Path {
        Path::new("")
    }

    pub fn home(&self) -> &Path {
        Path::new("")
    }

    pub fn exchange(&self) -> &Path {
        Path::new("")
    }

    /// The port, on the sandbox's loopback, that leads to a command's `egress`.
    pub fn gateway_port(&self) -> u16 {
        0
    }

    /// Runs a command in the workspace root. On return, every process that it started has ended.
    pub async fn exec(&mut self, _command: Command, _output: &mut dyn Output) -> Result<Exit> {
        Err(crate::model::Error::unusable("no sandbox is built in"))
    }
}

#[derive(Clone, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// Added to the sandbox's own scrubbed environment.
    pub env: Vec<(String, String)>,
    pub stdin: Vec<u8>,
    pub limits: Limits,
    /// With this the proxy variables are set. Without it, the gateway's port refuses connections.
    pub egress: Option<Arc<dyn Egress>>,
}

impl Command {
    pub fn shell(script: &str) -> Self {
        Self { argv: ["sh", "-c", script].map(String::from).to_vec(), ..Self::default() }
    }
}

/// When to end a command early: with TERM, a grace period, then KILL.
#[derive(Clone, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    /// The longest time without output or gateway traffic.
    pub idle: Option<Duration>,
    pub cancel: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Receives a command's output as it comes, in chunks that are not lines.
pub trait Output: Send {
    fn write(&mut self, stream: Stream, bytes: &[u8]);
}

impl Output for Vec<u8> {
    fn write(&mut self, _: Stream, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// As in a shell, 127 and 126 mean that the program is missing or can't be run.
    Code(i32),
    Signal(i32),
    TimedOut,
    Idle,
    Cancelled,
}

impl Exit {
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("ran out of time"),
            Self::Idle => f.write_str("was silent for too long"),
            Self::Cancelled => f.write_str("was interrupted"),
        }
    }
}
