//! The files of `workflows/`, embedded in the binary.

use std::path::PathBuf;

use super::diagnostic::suggest;
use crate::model::{Error, Result};

macro_rules! embed {
    ($($path:literal),+) => { &[$(($path, include_str!(concat!("../../workflows/", $path)))),+] };
}

pub(super) const WORKFLOWS: &[(&str, &str)] =
    embed!("pdca.cloche", "quick.cloche", "supervised.cloche");
pub(super) const PROMPTS: &[(&str, &str)] =
    embed!("prompts/plan.md", "prompts/do.md", "prompts/check.md", "prompts/act.md");

/// A built-in's file and then its prompts, with paths relative to a folder of workflows.
pub fn builtin_files(name: &str) -> Result<Vec<(PathBuf, &'static str)>> {
    let stem = |path: &'static str| path.trim_end_matches(".cloche");
    let Some(workflow) = WORKFLOWS.iter().find(|(path, _)| stem(path) == name) else {
        let hint = suggest(name, WORKFLOWS.iter().map(|(path, _)| stem(path)));
        return Err(Error::usage(format!("no built-in workflow is called `{name}`")).hint(hint));
    };
    let prompts = PROMPTS.iter().filter(|(path, _)| workflow.1.contains(&format!("\"{path}\"")));
    Ok([workflow].into_iter().chain(prompts).map(|&(path, text)| (path.into(), text)).collect())
}
