//! What the suites share.

pub mod parts;
