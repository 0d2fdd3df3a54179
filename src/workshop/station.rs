//! One workspace, with its HOME and a sandbox started on them.

use std::fs;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{Failure, Log, Role, Workshop};
use crate::git::files::{self, At};
use crate::git::{Oid, Snapshot, Workspace};
use crate::model::{Error, Events, Result};
use crate::sandbox::{Command, Exit, Mount, Output, Session, Spec};

/// The folders of a station, which outlive it.
pub(super) struct Slot {
    folder: PathBuf,
    workspace: Workspace,
}

impl Slot {
    pub(super) fn open(workshop: &Workshop, folder: PathBuf) -> Result<Self> {
        let owner = workshop.sandbox.owner();
        for path in [folder.join("home"), folder.join("exchange")] {
            fs::create_dir_all(&path).at("create", &path)?;
            files::give(&path, owner)?;
        }
        let cache = workshop.config.sandbox.cache.iter();
        let kept: Vec<_> = cache.filter(|it| !it.starts_with("~/")).map(Path::new).collect();
        let (root, state) = (folder.join("workspace"), folder.join("state"));
        let workspace = Workspace::open(workshop.repo.clone(), &root, &state, &kept, owner)?;
        Ok(Self { folder, workspace })
    }
}

/// What a station is to be made ready for.
pub struct Job<'a> {
    pub tree: Oid,
    /// With this the workspace has a throwaway repository, whose HEAD is this commit.
    pub base: Option<Oid>,
    pub mounts: Vec<Mount>,
    pub events: &'a Events,
    pub cancel: &'a CancellationToken,
}

/// Dropping it ends its sandbox, and frees its folders for the next.
pub struct Station<'a> {
    workshop: &'a Workshop,
    role: Role,
    slot: Option<Slot>,
    session: Option<Session>,
    /// A command may be running that we have lost touch with.
    is_tainted: bool,
}

impl<'a> Station<'a> {
    pub(super) fn new(workshop: &'a Workshop, role: Role, slot: Slot) -> Self {
        Self { workshop, role, slot: Some(slot), session: None, is_tainted: false }
    }

    fn slot(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("the slot is taken only on drop")
    }

    /// The host's path of the workspace.
    pub fn workspace(&mut self) -> PathBuf {
        self.slot().folder.join("workspace")
    }

    /// The host's path of the folder for a step's input and output.
    pub fn exchange(&mut self) -> PathBuf {
        self.slot().folder.join("exchange")
    }

    pub fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| Error::unusable("the sandbox has ended"))
    }

    /// Leaves exactly the job's tree and the cache paths, in a fresh sandbox, and runs `setup`.
    /// Gives the `setup` command that failed, if one did.
    pub fn prepare(&mut self, job: Job, log: &mut Log) -> Result<Option<Failure>> {
        let workshop = self.workshop;
        self.session = None;
        let (folder, mut mounts) = (self.slot().folder.clone(), job.mounts);
        match job.base {
            Some(base) => mounts.push(self.restore_with_repository(base, job.tree)?),
            None => self.slot().workspace.restore(job.tree)?,
        }
        let (home, exchange) = (folder.join("home"), folder.join("exchange"));
        let cache = workshop.config.sandbox.cache.iter();
        let kept: Vec<_> = cache.filter_map(|it| it.strip_prefix("~/")).map(Path::new).collect();
        files::clear(&home, &kept)?;
        files::clear(&exchange, &[])?;

        let spec = Spec { workspace: self.workspace(), home, exchange, mounts };
        let start = job.cancel.run_until_cancelled(workshop.sandbox.start(&spec));
        self.session = Some(workshop.runtime.block_on(start).ok_or_else(Error::interrupted)??);

        let (setup, mut failure) = (&workshop.config.sandbox.setup, None);
        for script in setup {
            failure = self.check("setup", script, job.events, job.cancel, log)?;
            if failure.is_some() {
                break;
            }
        }
        if job.base.is_some()
            && !setup.is_empty()
            && let Some(reason) = self.slot().workspace.exclude_setup()?
        {
            return Err(Error::unusable(format!("after `sandbox.setup`, {reason}"))
                .hint("have git ignore what it makes, or list that under `sandbox.cache`"));
        }
        Ok(failure)
    }

    fn restore_with_repository(&mut self, base: Oid, tree: Oid) -> Result<Mount> {
        let workshop = self.workshop;
        let history = Mount { host: workshop.history.objects().into(), name: "history".into() };
        let (base_tree, slot) = (workshop.repo.tree_of(base)?, self.slot());
        slot.workspace.restore(base_tree)?;
        slot.workspace.add_repository(
            base,
            &workshop.history,
            &workshop.sandbox.inside(&history),
        )?;
        if tree != base_tree {
            // The index stays the base's, so that `git diff` shows the change so far.
            let (git_dir, aside) = (slot.folder.join("workspace/.git"), slot.folder.join("git"));
            files::remove(&aside)?;
            fs::rename(&git_dir, &aside).at("move", &git_dir)?;
            slot.workspace.restore(tree)?;
            fs::rename(&aside, &git_dir).at("move", &aside)?;
        }
        Ok(history)
    }

    /// Runs a shell command that is meant to exit 0. `purpose` is a word for it, such as "test".
    pub fn check(
        &mut self,
        purpose: &str,
        script: &str,
        events: &Events,
        cancel: &CancellationToken,
        log: &mut Log,
    ) -> Result<Option<Failure>> {
        let command = Command {
            limits: self.workshop.quiet_limits(cancel),
            egress: Some(self.workshop.gateway.open(events)),
            ..Command::shell(script)
        };
        log.begin(&format!("$ {script}"));
        let exit = self.exec(command, log)?;
        if exit == Exit::Cancelled {
            return Err(Error::interrupted());
        }
        Ok((!exit.success()).then(|| log.failure(purpose, script, exit)))
    }

    pub fn exec(&mut self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        self.with_session(async |session| session.exec(command, output).await)
    }

    /// Does something in the sandbox, and waits for it.
    pub fn with_session<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let runtime = &self.workshop.runtime;
        let done = runtime.block_on(work(self.session()?));
        self.is_tainted |= done.is_err();
        done
    }

    /// The workspace's files as a tree.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.slot().workspace.snapshot()
    }
}

impl Drop for Station<'_> {
    fn drop(&mut self) {
        let _runtime = self.workshop.runtime.enter();
        self.session = None;
        let slot = self.slot.take().filter(|_| !self.is_tainted);
        self.workshop.pools()[self.role as usize].idle.extend(slot);
    }
}
