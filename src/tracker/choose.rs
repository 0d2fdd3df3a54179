//! Which tracker the config asks for.

use std::path::Path;
use std::sync::Arc;

use super::beads::{BeadsCli, BeadsFile};
use super::command::Scripts;
use super::doozy::Doozy;
use super::github::{GitHub, Issues, repository_of};
use super::linear::Linear;
use super::{Outside, Tracker};
use crate::config::{Config, TrackerConfig, TrackerKind};
use crate::gateway::Environment;
use crate::model::{Error, Result};

/// Finds the backlog of `work_tree`. `main_work_tree` differs from it in a linked worktree.
pub fn open(config: &Config, work_tree: &Path, main_work_tree: &Path) -> Result<Arc<dyn Tracker>> {
    check(config)?;
    let (config, environment) = (&config.tracker, Environment::of_process);
    Ok(Arc::new(match config.kind {
        TrackerKind::GitHub => {
            let api = GitHub::new(&repository(config, work_tree)?, &environment())?;
            Outside::new(Issues::new(api, config))
        }
        TrackerKind::Linear => Outside::new(Linear::new(config, &environment())?),
        TrackerKind::Doozy => Outside::new(Doozy::new(config, &environment())?),
        TrackerKind::Command => Outside::new(Scripts::new(&config.commands, work_tree)?),
        TrackerKind::Auto | TrackerKind::BeadsFile | TrackerKind::BeadsCli => {
            let named = std::env::var_os("BEADS_DIR").filter(|it| !it.is_empty());
            let named = named.as_deref().map(Path::new);
            let file = BeadsFile::find(config, named, work_tree, main_work_tree)?;
            let is_asked_for = config.kind == TrackerKind::BeadsCli;
            let may_be = is_asked_for || file.location.is_export();
            match may_be.then(|| BeadsCli::find(&file.location, work_tree, is_asked_for)).flatten()
            {
                Some(program) => Outside::new(program),
                None if !is_asked_for => return Ok(Arc::new(file)),
                None => {
                    return Err(Error::unusable("this backlog's `bd` or `br` is not on PATH")
                        .hint(
                            "install it, or use the file alone: `tracker: { type: beads-file }`",
                        ));
                }
            }
        }
    }))
}

fn check(config: &Config) -> Result<()> {
    let (tracker, kind) = (&config.tracker, config.tracker.kind);
    let keys: &[&str] = match kind {
        TrackerKind::GitHub => &["GITHUB_TOKEN", "GH_TOKEN"],
        TrackerKind::Linear => &["LINEAR_API_KEY"],
        TrackerKind::Doozy => &["DOOZY_API_KEY"],
        _ => &[],
    };
    let is_hosted = !keys.is_empty();
    let settings = [
        ("label", tracker.label.is_some(), is_hosted),
        ("assignee", tracker.assignee.is_some(), is_hosted),
        ("repository", tracker.repository.is_some(), kind == TrackerKind::GitHub),
        ("team", tracker.team.is_some(), kind == TrackerKind::Linear),
        ("commands", tracker.commands.named().next().is_some(), kind == TrackerKind::Command),
    ];
    if let Some((key, ..)) = settings.iter().find(|(_, is_set, is_used)| *is_set && !is_used) {
        return Err(Error::usage(format!("the `{kind}` tracker has no use for `tracker.{key}`"))
            .hint("remove it, or change `tracker.type`"));
    }
    if is_hosted && tracker.label.is_none() && tracker.assignee.is_none() {
        let message = format!("the `{kind}` tracker needs `tracker.label` or `tracker.assignee`");
        return Err(Error::usage(message).hint(
            "a task's text becomes a prompt, so choose one that only your own people can set",
        ));
    }
    match config.passed_in().0.iter().find(|name| keys.contains(&name.as_str())) {
        Some(name) => Err(Error::usage(format!("the config cannot pass {name} into a sandbox"))
            .hint("it is the tracker's key, with which an agent could close or write any task")),
        None => Ok(()),
    }
}

fn repository(config: &TrackerConfig, work_tree: &Path) -> Result<String> {
    let of_origin = || {
        let settings = git2::Repository::open(work_tree).ok()?.config().ok()?;
        repository_of(&settings.get_string("remote.origin.url").ok()?)
    };
    config.repository.clone().or_else(of_origin).ok_or_else(|| {
        Error::usage("the remote `origin` names no GitHub repository")
            .hint("set `tracker.repository` to OWNER/NAME")
    })
}
