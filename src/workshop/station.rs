//! One workspace, with its HOME and a sandbox started on them.

use std::fs;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::sieves::{Caches, Sources};
use super::{Failure, Log, Role, Workshop};
use crate::git::files::{self, At, Owner};
use crate::git::{Oid, Snapshot, Workspace};
use crate::model::{Error, Events, Result};
use crate::sandbox::{Command, Exit, Mount, Session, Spec};

/// The folders of a station, which outlive it.
pub(super) struct Slot {
    folder: PathBuf,
    root: PathBuf,
    /// `None` where the workshop works in place.
    workspace: Option<Workspace>,
}

impl Slot {
    pub(super) fn open(workshop: &Workshop, folder: PathBuf) -> Result<Self> {
        let owner = workshop.sandbox.owner();
        own_folder(&folder.join("home"), owner)?;
        if let Some(root) = workshop.in_place.clone() {
            return Ok(Self { folder, root, workspace: None });
        }
        let [kept, _] = caches(workshop);
        let (root, state) = (folder.join("workspace"), folder.join("state"));
        let workspace = Workspace::open(workshop.repo.clone(), &root, &state, &kept, owner)?;
        Ok(Self { folder, root, workspace: Some(workspace) })
    }

    /// Gives the mount that the workspace's throwaway repository needs, if it has one.
    fn restore(
        &mut self,
        workshop: &Workshop,
        tree: Oid,
        base: Option<Oid>,
    ) -> Result<Option<Mount>> {
        let Some(workspace) = &mut self.workspace else { return Ok(None) };
        let Some(base) = base else { return workspace.restore(tree).map(|()| None) };
        let history = Mount { host: workshop.history.objects().into(), name: "history".into() };
        let base_tree = workshop.repo.tree_of(base)?;
        workspace.restore(base_tree)?;
        workspace.add_repository(base, &workshop.history, &workshop.sandbox.inside(&history))?;
        if tree != base_tree {
            // The index stays the base's, so that `git diff` shows the change so far.
            let (git_dir, aside) = (self.root.join(".git"), self.folder.join("git"));
            files::remove(&aside)?;
            fs::rename(&git_dir, &aside).at("move", &git_dir)?;
            workspace.restore(tree)?;
            fs::rename(&aside, &git_dir).at("move", &aside)?;
        }
        Ok(Some(history))
    }
}

/// The paths of `sandbox.cache`: those in the workspace, and those in HOME.
fn caches(workshop: &Workshop) -> [Vec<&Path>; 2] {
    let cache = workshop.config.sandbox.cache.iter();
    [
        cache.clone().filter(|it| !it.starts_with("~/")).map(Path::new).collect(),
        cache.filter_map(|it| it.strip_prefix("~/")).map(Path::new).collect(),
    ]
}

fn own_folder(path: &Path, owner: Owner) -> Result<()> {
    fs::create_dir_all(path).at("create", path)?;
    files::give(path, owner)
}

/// A sandbox on a station's workspace. It runs one command at a time.
pub struct Berth {
    pub session: Session,
    /// The host's path of the folder for a step's input and output.
    pub exchange: PathBuf,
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
    mounts: Vec<Mount>,
    idle: Vec<Berth>,
    /// Berths that are out. One that never comes back may have a command running still.
    lent: usize,
    /// Its berths may run side by side, and so need all of one another's files.
    is_shared: bool,
    /// Those of the job that it was made ready for.
    job: Option<(Events, CancellationToken)>,
}

impl<'a> Station<'a> {
    pub(super) fn new(workshop: &'a Workshop, role: Role, slot: Slot) -> Self {
        let (slot, mounts, idle) = (Some(slot), Vec::new(), Vec::new());
        Self { workshop, role, slot, mounts, idle, lent: 0, is_shared: false, job: None }
    }

    /// Says that several berths may be out at once.
    pub(crate) fn share(&mut self) {
        self.is_shared = true;
    }

    /// Ends the sandboxes, and first fetches their caches where those are not on this disk.
    fn end_berths(&mut self) {
        let Workshop { sandbox, config, runtime, .. } = self.workshop;
        let has_caches = !sandbox.shares_files() && !config.sandbox.cache.is_empty();
        for Berth { session, .. } in self.idle.drain(..) {
            if let Some((events, cancel)) = self.job.as_ref().filter(|_| has_caches)
                && let Some(Err(error)) =
                    runtime.block_on(cancel.run_until_cancelled(session.finish()))
            {
                events
                    .warn(format!("`sandbox.cache` stays as it was before this sandbox: {error}"));
            }
        }
    }

    fn excess(&self) -> Option<String> {
        self.idle.iter().find_map(|it| it.session.excess()).map(str::to_owned)
    }

    fn slot(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("the slot is taken only on drop")
    }

    /// Leaves exactly the job's tree and the cache paths, in a fresh sandbox, and runs `setup`.
    /// Gives the `setup` command that failed, if one did.
    pub fn prepare(&mut self, job: Job, log: &mut Log) -> Result<Option<Failure>> {
        let workshop = self.workshop;
        self.end_berths();
        self.job = Some((job.events.clone(), job.cancel.clone()));
        let history = self.slot().restore(workshop, job.tree, job.base)?;
        self.mounts = job.mounts.into_iter().chain(history).collect();
        let [_, kept] = caches(workshop);
        files::clear(&self.slot().folder.join("home"), &kept)?;

        let (setup, mut failure) = (&workshop.config.sandbox.setup, None);
        for script in setup {
            job.events.detail(format!("$ {}", crate::model::text::one_line(script, 200)));
            failure = self.check("setup", script, job.events, job.cancel, log)?;
            if failure.is_some() {
                break;
            }
        }
        let excess = self.excess();
        if job.base.is_some()
            && !setup.is_empty()
            && let Some(workspace) = &mut self.slot().workspace
            && let Some(reason) = excess.or(workspace.exclude_setup()?)
        {
            return Err(Error::unusable(format!("after `sandbox.setup`, {reason}"))
                .hint("have git ignore what it makes, or list that under `sandbox.cache`"));
        }
        Ok(failure)
    }

    /// A sandbox that is not in use, started now if there is none.
    pub fn lend(&mut self, cancel: &CancellationToken) -> Result<Berth> {
        let mut berth = match self.idle.pop() {
            Some(berth) => berth,
            None => self.start_berth(cancel)?,
        };
        let workshop = self.workshop;
        if !workshop.sandbox.shares_files()
            && !self.is_shared
            && let Some(workspace) = &self.slot().workspace
        {
            let [caches, at_home] =
                caches(workshop).map(|it| Caches(it.into_iter().map(Into::into).collect()));
            let sources = Sources { relevance: workspace.relevance(), caches };
            berth.session.sift(Box::new(sources), Box::new(at_home));
        }
        self.lent += 1;
        Ok(berth)
    }

    pub fn take_back(&mut self, berth: Berth) {
        self.lent -= 1;
        self.idle.push(berth);
    }

    fn start_berth(&mut self, cancel: &CancellationToken) -> Result<Berth> {
        let (workshop, mounts, number) = (self.workshop, self.mounts.clone(), self.lent + 1);
        let Slot { folder, root, .. } = self.slot();
        let exchange = folder.join(format!("exchange-{number}"));
        own_folder(&exchange, workshop.sandbox.owner())?;
        files::clear(&exchange, &[])?;
        let spec = Spec { workspace: root.clone(), home: folder.join("home"), exchange, mounts };
        let _timed =
            crate::model::trace::timed!(Info, "open a sandbox on {}", spec.workspace.display());
        let start = cancel.run_until_cancelled(workshop.sandbox.start(&spec));
        let session = workshop.runtime.block_on(start).ok_or_else(Error::interrupted)??;
        Ok(Berth { session, exchange: spec.exchange })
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
        let mut berth = self.lend(cancel)?;
        let exit = self.workshop.runtime.block_on(berth.session.exec(command, log))?;
        self.take_back(berth);
        if exit == Exit::Cancelled {
            return Err(Error::interrupted());
        }
        Ok((!exit.success()).then(|| log.failure(purpose, script, exit)))
    }

    /// The workspace's files as a tree. It held `seen` when it was last read.
    pub fn snapshot(&mut self, seen: Oid) -> Result<Snapshot> {
        if self.lent > 0 {
            return Err(Error::unusable("a command may still be running in the workspace"));
        }
        if let Some(excess) = self.excess() {
            return Ok(Snapshot::Refused(excess));
        }
        match &mut self.slot().workspace {
            Some(workspace) => workspace.snapshot(),
            None => Ok(Snapshot::Taken { tree: seen, left_out: Vec::new() }),
        }
    }
}

impl Drop for Station<'_> {
    fn drop(&mut self) {
        let _runtime = self.workshop.runtime.enter();
        self.end_berths();
        let is_free = self.lent == 0 || !self.workshop.sandbox.shares_files();
        let slot = self.slot.take().filter(|_| is_free);
        self.workshop.pools()[self.role as usize].idle.extend(slot);
    }
}
