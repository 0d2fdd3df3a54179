//! What can go wrong at a model provider.

use jiff::Timestamp;

use crate::model::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// The provider's own words, on one line.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    BadKey,
    /// The key is good, but not for this.
    Forbidden,
    NoCredit,
    UsageLimit {
        resets: Option<Timestamp>,
    },
    RateLimit {
        resets: Option<Timestamp>,
    },
    NotFound,
    /// The provider would not take this one request, as when the prompt is too long.
    Rejected,
    /// Overload, a server error, or an answer that stopped short.
    Unavailable,
    Unreachable,
}

impl Fault {
    /// `variable` is the one that holds the key.
    pub fn to_error(&self, variable: &str) -> Error {
        let when = |resets: Option<Timestamp>| match resets {
            Some(time) => format!("run again after {}", time.strftime("%Y-%m-%d %H:%M:%S UTC")),
            None => "run again when the limit has reset".to_owned(),
        };
        let (what, hint) = match self.kind {
            FaultKind::BadKey => (
                "refused the key",
                format!("check {variable}; `claude setup-token` makes a new subscription token"),
            ),
            FaultKind::Forbidden => {
                ("denied access", format!("check what the account behind {variable} may use"))
            }
            FaultKind::NoCredit => {
                ("reports no credit", format!("add credit to the account behind {variable}"))
            }
            FaultKind::UsageLimit { resets } => ("reports a spent usage limit", when(resets)),
            FaultKind::RateLimit { resets } => ("is limiting our rate", when(resets)),
            FaultKind::NotFound => {
                ("has no such model", "check the agent's `model`, and ANTHROPIC_BASE_URL".into())
            }
            FaultKind::Rejected => (
                "rejected the request",
                "check the agent's `model` and `extra_args`, and ANTHROPIC_BASE_URL".into(),
            ),
            FaultKind::Unavailable => ("is failing", "run again in a while".into()),
            FaultKind::Unreachable => (
                "cannot be reached",
                "check the host's network, ANTHROPIC_BASE_URL and HTTPS_PROXY".into(),
            ),
        };
        let kind = match self.kind {
            FaultKind::UsageLimit { .. } | FaultKind::RateLimit { .. } => ErrorKind::Limit,
            _ => ErrorKind::Unusable,
        };
        Error::new(kind, format!("the model provider {what}: {}", self.detail)).hint(hint)
    }
}
