//! What the suites share.

pub mod model;
mod model_wire;
pub mod parts;
pub mod world;
