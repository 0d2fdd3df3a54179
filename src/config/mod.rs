//! Typed, layered settings.

mod schema;

pub use schema::*;
