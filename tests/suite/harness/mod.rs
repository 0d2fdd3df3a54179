//! What the suites share.

pub mod model;
pub mod parts;
pub mod world;
