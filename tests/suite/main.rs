//! The one integration-test binary.
#![allow(clippy::unwrap_used)]

pub mod harness;

mod config;
mod gateway;
