//! The one integration-test binary.
#![allow(clippy::unwrap_used)]

pub mod harness;

mod agent;
mod budgets;
mod burndown;
mod checkout;
mod config;
mod demo_project;
mod gateway;
mod gateway_docker;
mod git_checkout;
mod git_fixture;
mod git_repo;
mod git_workspace;
mod holds;
mod hooks;
mod init;
mod landing_queue;
mod parallel;
mod pick;
mod provider_faults;
mod refusals;
mod repositories;
mod sandbox;
mod sandbox_docker;
mod sandbox_endings;
mod sandbox_isolation;
mod sandbox_rig;
mod saved_files;
mod skills;
mod tracker;
mod tracker_http;
mod tracker_properties;
mod workflow_alone;
mod workflow_builtins;
mod workflow_commands;
mod workflow_diagnostics;
mod workflow_engine;
mod workflow_language;
mod workflow_manual;
mod workflow_prompts;
mod workflow_properties;
mod workflow_runs;
mod workflow_support;
mod workflow_templates;
