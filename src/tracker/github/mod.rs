//! GitHub.

mod api;

pub use api::{GitHub, repository_of};
