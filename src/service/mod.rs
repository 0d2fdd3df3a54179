//! One function for each thing that a user can ask.

pub mod demo;
pub mod init;
