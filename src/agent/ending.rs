//! How one run of an agent's program ended, and whose fault that was.

use serde_json::{Map, Value};

use crate::gateway::{Fault, FaultKind, Traffic};
use crate::sandbox::Exit;

/// Words that agents use for each fault. The first kind that fits holds.
const TELLTALES: [(FaultKind, &[&str]); 7] = [
    (
        FaultKind::BadKey,
        &[
            "status 401",
            "unauthorized",
            "invalid api key",
            "api key not valid",
            "token could not be refreshed",
        ],
    ),
    (FaultKind::NoCredit, &["quota exceeded. check your plan", "out of credits", "spend cap"]),
    (FaultKind::UsageLimit { resets: None }, &["usage limit", "quota"]),
    (FaultKind::RateLimit { resets: None }, &["rate limit", "too many requests"]),
    (FaultKind::Forbidden, &["status 403", "upgrade to plus"]),
    (FaultKind::NotFound, &["status 404"]),
    (
        FaultKind::Unavailable,
        &[
            "overloaded",
            "high demand",
            "at capacity",
            "capacity is unavailable",
            "stream disconnected",
            "status 50",
        ],
    ),
];

pub struct Ending {
    pub exit: Exit,
    pub end: End,
    /// The id by which the program can resume.
    pub conversation: Option<String>,
    pub output: Option<Map<String, Value>>,
}

/// What the program itself reported. Its exit code proves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// It never took up the prompt, and said this.
    NotBegun(String),
    /// It began, and reported no end.
    Unreported,
    /// In words that follow its name.
    Failed(String),
    /// A request to the model may be the cause, of this kind if the program says so.
    Errored {
        reason: String,
        kind: Option<FaultKind>,
    },
    Finished,
}

impl End {
    /// For programs whose errors are prose, with no codes.
    pub fn errored(reason: String) -> Self {
        let lower = reason.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|it| lower.contains(it));
        let kind = TELLTALES.iter().find(|(_, phrases)| says(phrases)).map(|(kind, _)| *kind);
        Self::Errored { reason, kind }
    }
}

impl Ending {
    /// Why it did not finish, in words that follow its name.
    pub fn failure(&self) -> Option<String> {
        let exit = self.exit;
        Some(match &self.end {
            _ if !matches!(exit, Exit::Code(_)) => exit.to_string(),
            End::NotBegun(_) | End::Unreported => format!("{exit} and gave no result"),
            End::Failed(what) => what.clone(),
            End::Errored { reason, .. } => format!("failed: {reason}"),
            End::Finished if !exit.success() => exit.to_string(),
            End::Finished => return None,
        })
    }

    /// The fault, if it was the provider that kept the turn from finishing.
    pub fn provider_fault(&self, traffic: Traffic) -> Option<Fault> {
        if traffic.gave_up {
            return traffic.fault;
        }
        let is_rejection = |fault: &Fault| fault.kind == FaultKind::Rejected;
        match &self.end {
            End::Errored { reason, kind } => match traffic.fault {
                // Once the model has answered, what gets rejected is something in this conversation.
                Some(fault) if is_rejection(&fault) && traffic.answers > 0 => None,
                Some(fault) if is_rejection(&fault) && is_too_long(&fault.detail) => None,
                Some(fault) => Some(fault),
                None => kind.map(|kind| Fault { kind, detail: reason.clone() }),
            },
            End::Failed(_) => None,
            End::Finished if self.exit.success() => None,
            _ => {
                let is_late = self.exit == Exit::TimedOut && traffic.answers == 0;
                let is_stalled = traffic.waiting && (is_late || self.exit == Exit::Idle);
                let detail = "it stopped answering".to_owned();
                let stall = is_stalled.then_some(Fault { kind: FaultKind::Unavailable, detail });
                traffic.fault.filter(|fault| !is_rejection(fault)).or(stall)
            }
        }
    }
}

fn is_too_long(complaint: &str) -> bool {
    let lower = complaint.to_lowercase();
    ["too long", "too large", "context window", "context length"]
        .iter()
        .any(|it| lower.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codexs_words_for_a_fault_of_the_account_are_known() {
        for (words, kind) in [
            (
                "Your access token could not be refreshed because your refresh token has expired.",
                Some(FaultKind::BadKey),
            ),
            ("Quota exceeded. Check your plan and billing details.", Some(FaultKind::NoCredit)),
            ("Your workspace is out of credits.", Some(FaultKind::NoCredit)),
            ("You hit your spend cap set in your workspace.", Some(FaultKind::NoCredit)),
            (
                "You’ve hit your usage limit. Upgrade to Plus",
                Some(FaultKind::UsageLimit { resets: None }),
            ),
            ("To use Codex with your ChatGPT plan, upgrade to Plus", Some(FaultKind::Forbidden)),
            ("unexpected status 502 Bad Gateway", Some(FaultKind::Unavailable)),
            ("Codex ran out of room in the model's context window.", None),
        ] {
            assert_eq!(End::errored(words.into()), End::Errored { reason: words.into(), kind });
        }
    }
}
