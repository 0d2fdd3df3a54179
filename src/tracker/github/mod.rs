//! GitHub.

mod api;
mod issues;

pub use api::{GitHub, repository_of};
pub(super) use issues::Issues;
