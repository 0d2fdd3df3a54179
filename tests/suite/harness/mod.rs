//! What the suites share.

pub mod github;
pub mod hosted;
pub mod model;
mod model_wire;
pub mod parts;
pub mod pulls;
pub mod world;
