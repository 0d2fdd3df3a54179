//! The error that crosses module seams: what happened, where, and what to do next.

use std::fmt::Display;
use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Marks a lost sandbox, which to callers is `Unusable` like any other fault of the machine.
const LOST: &str = "this may pass: run the same command again";

/// Whose problem it is. The command line turns this into the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ErrorKind {
    /// Bad usage, config, workflow or backlog.
    Usage,
    /// The tracker, sandbox, agent or repository can't be used. Never a verdict on a task.
    Unusable,
    /// A loop-wide budget or a provider's usage limit is spent.
    Limit,
    /// One task may not go on until a person acts, as after a veto. Other tasks may.
    Refused,
    /// A person asked us to stop.
    Interrupted,
}

/// A fault of a model provider or hosted service that time can mend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// A rate or usage limit, and when it resets.
    Limited(Option<Timestamp>),
    Down,
}

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hints: Vec<String>,
    #[serde(skip)]
    pub outage: Option<Outage>,
}

/// `error`, and then each error that it wraps.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |it| it.source())
}

/// What the innermost error says. Those of a transport around it say only that it failed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hints: Vec::new(), outage: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn unusable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unusable, message)
    }

    /// A sandbox, or the way to it, went away. A new one may do.
    pub(crate) fn lost(message: impl Display) -> Self {
        Self::unusable(message).hint(LOST)
    }

    pub fn is_lost(&self) -> bool {
        self.hints.iter().any(|it| it == LOST)
    }

    /// The same error, as one after which a new sandbox is tried or not.
    pub(crate) fn with_loss(mut self, is_lost: bool) -> Self {
        self.hints.retain(|it| it != LOST);
        self.hints.extend(is_lost.then(|| LOST.to_owned()));
        self
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// A file operation failed: `action` is a verb, as in "cannot *read* PATH".
    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        let error = Self::unusable(format!("cannot {action} {}: {cause}", path.display()));
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error.hint("free some disk space and run the same command again")
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                error.hint("check that path's owner and permissions")
            }
            _ => error,
        }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Puts `place` in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}
