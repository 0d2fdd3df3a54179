//! Why a hub turns a request down, in terms that a program can act on.

use serde::{Deserialize, Serialize};

use crate::model::{Error, ErrorKind};

pub type Reply<T> = Result<T, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    InvalidRequest,
    NotFound,
    /// The run, task or loop is in no state for it.
    Conflict,
    /// The project is not one of those that the daemon serves.
    Forbidden,
    /// The repository, tracker or sandbox can't be used.
    Unusable,
    /// Nothing was done, and the same request may be sent again later.
    Unavailable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub ground: Ground,
    pub error: Error,
}

impl Ground {
    pub fn because(self, error: Error) -> Refusal {
        Refusal { ground: self, error }
    }

    /// For a call whose only usage errors are of this kind.
    pub(super) fn if_usage(self, error: Error) -> Refusal {
        if error.kind == ErrorKind::Usage { self.because(error) } else { error.into() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind {
            _ if error.outage.is_some() || error.is_lost() => Ground::Unavailable,
            ErrorKind::Usage => Ground::InvalidRequest,
            ErrorKind::Refused | ErrorKind::Limit => Ground::Conflict,
            ErrorKind::Unusable => Ground::Unusable,
            ErrorKind::Interrupted => Ground::Unavailable,
        }
        .because(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}
