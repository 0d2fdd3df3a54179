//! The one integration-test binary.
#![allow(clippy::unwrap_used)]

pub mod harness;

mod config;
mod demo_project;
mod gateway;
mod init;
