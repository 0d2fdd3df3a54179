//! Running a workflow with no backlog: `cloche run`, and `cloche-agent` in the current folder.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::equipment::{self, Equipment};
use super::playbook::{Playbook, Purpose, named_agents};
use super::{Context, recorded};
use crate::budget::Start;
use crate::config::{self, Config, SandboxConfig, SandboxKind};
use crate::gate::Gate;
use crate::git::Repo;
use crate::git::files::At;
use crate::model::{Error, Result};
use crate::run::{self, Echo, Report, Runner};
use crate::service::{Project, prune};
use crate::store::Store;
use crate::workflow::{AgentCommand, Library};

/// How soon `cloche stop` is noticed.
const POLL: Duration = Duration::from_millis(200);

/// Runs `workflow`, a name or a file, on HEAD in a sandbox. Its change is left on a branch.
pub fn run_workflow(
    project: &Project,
    workflow: &str,
    prompt: &str,
    context: &Context,
) -> Result<Report> {
    let (repo, config) = (project.repo()?, project.config());
    repo.check_usable()?;
    repo.head()?;
    let (library, name) = match workflow.ends_with(".cloche") {
        true => from_file(project.root(), workflow.as_ref(), None)?,
        false => (Library::load(project.root())?, workflow.to_owned()),
    };
    let playbook = Playbook::read(config, library, &name, Purpose::Alone, Some(project))?;
    on_head(project, config, &playbook, prompt, context)
}

/// Takes the repository, and plays the playbook on its HEAD.
pub(super) fn on_head(
    project: &Project,
    config: &Config,
    playbook: &Playbook,
    prompt: &str,
    context: &Context,
) -> Result<Report> {
    let (repo, _runtime) = (project.repo()?, context.runtime.enter());
    let lock = repo.lock()?;
    repo.hide_state()?;
    let store = Arc::new(Store::open(project.root())?);
    repo.clear_leftovers(&lock)?;
    run::set_aside_taskless(&store, repo, &context.events)?;
    let stage = Stage { playbook, store: &store, root: project.root(), prompt, echo: None };
    let report =
        stage.play(|| Equipment::connect(repo, config, project.cache()?, context), context)?;
    prune::apply_retention(project, &store)?;
    Ok(report)
}

/// Runs a workflow of `file` in `folder` itself, as the user. Its records are thrown away.
pub fn run_in_place(
    folder: &Path,
    (file, name): (&Path, Option<&str>),
    prompt: &str,
    echo: Echo,
    context: &Context,
) -> Result<Report> {
    let _runtime = context.runtime.enter();
    let (library, name) = from_file(folder, file, name)?;
    let config = in_place(config::load(Some(folder), &[])?.config);
    let playbook = Playbook::read(&config, library, &name, Purpose::InPlace, None)?;

    let scratch = tempfile::tempdir().at("create a folder in", &std::env::temp_dir())?;
    let repo = Arc::new(Repo::create_empty(scratch.path())?);
    let store = Arc::new(Store::open(scratch.path())?);
    let connect = || {
        let mut equipment =
            Equipment::connect(&repo, &config, scratch.path().join("cache"), context)?;
        equipment.workshop.in_place = Some(folder.to_owned());
        Ok(equipment)
    };
    Stage { playbook: &playbook, store: &store, root: folder, prompt, echo: Some(echo) }
        .play(connect, context)
}

/// The file's workflows, and the one to run: `name`, or else its first.
fn from_file(root: &Path, file: &Path, name: Option<&str>) -> Result<(Library, String)> {
    if !root.join(file).is_file() {
        return Err(Error::usage(format!("there is no file {}", file.display()))
            .hint(format!("give a path from {}", root.display())));
    }
    let library = Library::from_file(root, file);
    let name = name.map(str::to_owned).unwrap_or_else(|| library.first_name(file));
    Ok((library, name))
}

/// The folder is as its owner made it, so of the sandbox's settings only those of agents apply.
fn in_place(mut config: Config) -> Config {
    let SandboxConfig { env, .. } = config.sandbox;
    config.sandbox = SandboxConfig { kind: SandboxKind::Local, env, ..SandboxConfig::default() };
    let given = std::env::var("CLOCHE_AGENT_COMMAND").ok().filter(|it| !it.trim().is_empty());
    if let Some(command) = given.or_else(|| config.agents.is_empty().then(|| "claude".to_owned())) {
        let named = AgentCommand { commands: vec![command], args: None };
        config.agents = named_agents(&config, &named).into_iter().collect();
        config.profiles.clear();
    }
    config
}

struct Stage<'a> {
    playbook: &'a Playbook,
    store: &'a Arc<Store>,
    root: &'a Path,
    prompt: &'a str,
    echo: Option<Echo>,
}

impl Stage<'_> {
    fn play(
        self,
        connect: impl FnOnce() -> Result<Equipment>,
        context: &Context,
    ) -> Result<Report> {
        let Self { playbook, store, root, prompt, echo } = self;
        let (follows_crash, loop_id) = (store.has_unended_loop()?, store.begin_loop()?);
        let mut equipment = connect()?;
        equipment.add_venues(playbook, context)?;
        let workshop = &equipment.workshop;
        let (budget, _) = &context.on_budget(&workshop.config, &Start::default(), store, loop_id);
        let hooks = equipment::hooks(&workshop.config, &workshop.repo, root, context)?;
        let (events, _observers) =
            &hooks.observe(recorded(&context.events, store, workshop.secrets.clone()));
        playbook.program.root.warnings.iter().for_each(|it| events.warn(it));
        let runner = Runner {
            workshop,
            gate: &Gate::new(workshop, store)?,
            store,
            protected: &playbook.protected,
            program: &playbook.program,
            cast: &equipment.cast(playbook, root, context)?,
            skills: &playbook.skills,
            veto: &*hooks,
            root: root.to_owned(),
            allows_red_base: false,
            loop_id,
            events,
            echo,
            budget,
            interrupt: budget.interrupt(),
        };
        let run = runner.start_alone(workshop.repo.head()?, prompt)?;
        let (id, stopper, (running, ended)) =
            (run.id().clone(), run.stopper(), mpsc::channel::<()>());
        let report = std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if store.asked_to_stop().is_ok_and(|runs| runs.iter().any(|it| it.id == id)) {
                        stopper.cancel();
                    }
                }
            });
            let _running = running;
            run.conduct_alone()
        });
        equipment.put_away(follows_crash, events)?;
        store.end_loop(loop_id)?;
        Ok(report)
    }
}
