//! cloche works through a backlog unattended, and closes only what it has verified.
//!
//! Modules are listed from the bottom up; each uses only those in the groups above it here.

pub mod model;

pub mod config;

pub mod gateway;
pub mod git;
pub mod store;

pub mod budget;
pub mod sandbox;
pub mod tracker;
pub mod workflow;

pub mod workshop;

pub mod gate;

pub mod agent;
pub mod landing;

pub mod run;

pub mod burndown;
pub mod report;

pub mod service;

pub mod daemon;

pub mod cli;
