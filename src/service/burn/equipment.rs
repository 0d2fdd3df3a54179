//! What a loop works from, and what it works with.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use super::{Context, Request};
use crate::agent::{self, Agent};
use crate::config::{self, AgentConfig};
use crate::git::files::At;
use crate::landing::Protected;
use crate::model::{Error, Result, text};
use crate::sandbox::{self, Site};
use crate::service::Project;
use crate::workflow::{Action, Library, Workflow};
use crate::workshop::Workshop;

/// What the user's checkout says to do. It is never read from a workspace.
pub struct Playbook {
    pub workflow: Arc<Workflow>,
    pub protected: Protected,
    /// Each agent step, with the name and settings of its agent.
    roles: Vec<(String, String, AgentConfig)>,
}

impl Playbook {
    pub fn read(project: &Project, request: &Request) -> Result<Self> {
        let config = project.config();
        let gate = config.gate()?;
        let name = request.workflow.as_ref().unwrap_or(&config.workflow);
        let workflow = Library::load(project.root())?.get(name)?;
        if let extras @ [_, ..] = &workflow.extras()[..] {
            let extras = text::some_of(extras);
            return Err(Error::usage(format!(
                "workflow `{name}` uses {extras}, which cloche can't run"
            ))
            .hint("use agent, script and gate steps, one after another"));
        }
        let (mut roles, mut commands) = (Vec::new(), config.sandbox.setup.clone());
        for step in &workflow.steps {
            match &step.action {
                Action::Agent { .. } if !request.only_lands => {
                    let (agent, settings) = config.agent_for(name, &step.name)?;
                    roles.push((step.name.clone(), agent.to_owned(), settings.clone()));
                }
                Action::Script { run } => commands.push(run.clone()),
                _ => {}
            }
        }
        commands.extend(gate.iter().map(|it| it.run.clone()));
        let agents = config.agents.values();
        commands
            .extend(agents.filter_map(|it| shlex::try_join(it.cmd.iter().map(|it| &**it)).ok()));
        let protected = project.protected(&workflow.files, &commands)?;
        Ok(Self { workflow, protected, roles })
    }
}

pub struct Equipment {
    pub workshop: Workshop,
}

impl Equipment {
    /// Readies the sandbox, and ends whatever an earlier loop left running in it.
    pub fn connect(project: &Project, context: &Context) -> Result<Self> {
        let (repo, config, cache) = (project.repo()?, project.config(), project.cache()?);
        // Workspaces hold the user's source, which other accounts have no business with.
        DirBuilder::new().recursive(true).mode(0o700).create(&cache).at("create", &cache)?;
        let site = Site {
            repo_root: repo.work_tree().to_owned(),
            git_dir: repo.common_dir().to_owned(),
            cache_dir: config::cache_dir()?,
            owner: repo.id(),
        };
        let sandbox = context.wait(sandbox::connect(&config.sandbox, &site, &context.events))?;
        if let swept @ 1.. = context.wait(sandbox.sweep())? {
            let what = if swept == 1 { "sandbox" } else { "sandboxes" };
            context.events.info(format!("ended {swept} {what} that an earlier loop left"));
        }
        let (config, runtime) = (Arc::new(config.clone()), context.runtime.clone());
        Ok(Self { workshop: Workshop::open(repo.clone(), config, sandbox, cache, runtime)? })
    }

    /// Readies each agent once, and gives them by step.
    pub fn agents(
        &self,
        project: &Project,
        playbook: &Playbook,
        context: &Context,
    ) -> Result<BTreeMap<String, Arc<dyn Agent>>> {
        let Workshop { sandbox, gateway, secrets, .. } = &self.workshop;
        let (probe, events) = (&self.workshop.trial_folders()?, &context.events);
        let site =
            agent::Context { sandbox, gateway, probe, repo_root: project.root(), secrets, events };
        let (mut by_name, mut by_step) = (BTreeMap::new(), BTreeMap::new());
        for (step, name, settings) in &playbook.roles {
            if !by_name.contains_key(name) {
                by_name.insert(name, context.wait(agent::connect(name, settings, &site))?);
            }
            by_step.extend(by_name.get(name).map(|it| (step.clone(), it.clone())));
        }
        Ok(by_step)
    }

    /// Waits until every sandbox is gone.
    pub fn put_away(self) {
        self.workshop.runtime.block_on(self.workshop.sandbox.settle());
    }
}

impl Context {
    pub(in crate::service) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.runtime.block_on(self.interrupt.run_until_cancelled(work));
        done.unwrap_or_else(|| Err(Error::interrupted()))
    }
}
