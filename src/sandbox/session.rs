//! A started sandbox, and the one path that every command takes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use super::environment::{self, Variables};
use super::link::{Frame, Link};
use super::tunnels::Tunnels;
use super::wire::{self, Kind};
use super::{Command, Exit, Limits, Output, Stream};
use crate::model::{Error, Result, text};

/// How long a sandbox may take to start.
pub const START_DEADLINE: Duration = Duration::from_secs(60);

/// From TERM to KILL, and from KILL to giving up on the whole session.
const GRACE: Duration = Duration::from_secs(5);

/// Where containers and bubblewrap show things. They are the same for every workspace, so that
/// caches that record absolute paths stay valid.
pub mod inside {
    pub const WORKSPACE: &str = "/workspace";
    pub const HOME: &str = "/cloche/home";
    pub const EXCHANGE: &str = "/cloche/exchange";
    pub const MOUNTS: &str = "/cloche/mounts";
    pub const RELAY: &str = "/cloche/relay";
}

/// A session's folders, as commands see them.
pub struct Places {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub exchange: PathBuf,
}

impl Places {
    pub fn isolated() -> Self {
        Self {
            workspace: inside::WORKSPACE.into(),
            home: inside::HOME.into(),
            exchange: inside::EXCHANGE.into(),
        }
    }
}

/// A started sandbox. Dropping it ends it.
pub struct Session {
    /// `None` once the sandbox has ended. The mutex is never locked: it makes a session `Sync`.
    link: Mutex<Option<Link>>,
    places: Places,
    variables: Variables,
    gateway_port: u16,
}

impl Session {
    /// Waits for the relay to report.
    pub(super) async fn open(mut link: Link, places: Places, shared: &Variables) -> Result<Self> {
        let problem = match timeout(START_DEADLINE, link.receive()).await {
            Ok(Some(Frame { kind: Kind::Ready, number, .. })) => {
                let variables = [shared.clone(), environment::of_places(&places)].concat();
                let link = Mutex::new(Some(link));
                return Ok(Self { link, places, variables, gateway_port: number as u16 });
            }
            Ok(_) => "the sandbox did not start".to_owned(),
            Err(_) => format!("the sandbox did not start within {} s", START_DEADLINE.as_secs()),
        };
        Err(failure(&problem, link).await)
    }

    /// The workspace, as commands see it.
    pub fn workspace(&self) -> &Path {
        &self.places.workspace
    }

    pub fn home(&self) -> &Path {
        &self.places.home
    }

    pub fn exchange(&self) -> &Path {
        &self.places.exchange
    }

    /// The port, on the sandbox's loopback, that leads to a command's `egress`.
    pub fn gateway_port(&self) -> u16 {
        self.gateway_port
    }

    /// Runs a command in the workspace root. On return, every process that it started has ended.
    ///
    /// An error ends the session, and so does dropping the future.
    pub async fn exec(&mut self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        self.converse(command, None, output).await
    }

    /// [`Self::exec`], where `input` follows the command's `stdin`, which ends when `input` does.
    pub async fn converse(
        &mut self,
        command: Command,
        mut input: Option<UnboundedReceiver<Vec<u8>>>,
        output: &mut dyn Output,
    ) -> Result<Exit> {
        if command.limits.cancel.is_cancelled() {
            return Ok(Exit::Cancelled);
        }
        let request = self.request(&command, input.is_some())?;
        let slot = self.link.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut link = slot.take().ok_or_else(|| Error::unusable("the sandbox has ended"))?;
        let outbox = link.outbox();
        outbox.send_encoded(request);

        let mut tunnels = Tunnels::new(command.egress, outbox.clone());
        let started = Instant::now();
        let mut active = started;
        let mut ending: Option<Exit> = None;
        let mut escalation = [Kind::Terminate, Kind::Kill].into_iter();
        let mut escalate_at = started;
        loop {
            let alarm = async {
                match ending {
                    Some(reason) => at(Some(escalate_at), reason).await,
                    None => exceeded(&command.limits, started, active).await,
                }
            };
            tokio::select! {
                frame = link.receive() => match frame {
                    Some(Frame { kind: Kind::Exited, number, .. }) => {
                        *slot = Some(link);
                        return Ok(ending.unwrap_or_else(|| exit_of(number)));
                    }
                    Some(frame) => {
                        match frame.kind {
                            Kind::Stdout => output.write(Stream::Stdout, &frame.payload),
                            Kind::Stderr => output.write(Stream::Stderr, &frame.payload),
                            _ => tunnels.handle(frame),
                        }
                        active = Instant::now();
                    }
                    None => break,
                },
                Some(more) = async { Some(input.as_mut()?.recv().await) } => {
                    let more = more.unwrap_or_default();
                    outbox.send(Kind::Input, 0, &more);
                    input = input.filter(|_| !more.is_empty());
                    active = Instant::now();
                }
                reason = alarm => {
                    ending = Some(reason);
                    let Some(signal) = escalation.next() else { break };
                    outbox.send(signal, 0, &[]);
                    escalate_at = Instant::now() + GRACE;
                }
            }
        }
        let error = failure("the sandbox ended while a command was running", link).await;
        ending.ok_or_else(|| error.hint("it may have been killed, or have run out of memory"))
    }

    fn request(&self, command: &Command, has_input: bool) -> Result<Vec<u8>> {
        if command.argv.is_empty() {
            return Err(Error::usage("a command needs a program to run"));
        }
        let proxy = command.egress.iter().flat_map(|_| environment::of_proxy(self.gateway_port));
        let own = command.env.iter().map(|(name, value)| (name.clone(), value.into()));

        let mut frames = Vec::new();
        for argument in &command.argv {
            frames.extend(wire::encode(Kind::Argument, 0, argument.as_bytes()));
        }
        for (name, value) in self.variables.iter().cloned().chain(proxy).chain(own) {
            let assignment = [name.as_bytes(), b"=", OsStr::as_bytes(&value)].concat();
            frames.extend(wire::encode(Kind::Variable, 0, &assignment));
        }
        let gateway = if command.egress.is_some() { wire::OPEN_GATEWAY } else { 0 };
        let stdin = if has_input { wire::OPEN_STDIN } else { 0 };
        frames.extend(wire::encode(Kind::Run, gateway | stdin, &command.stdin));
        Ok(frames)
    }
}

/// Completes when a limit is reached.
async fn exceeded(limits: &Limits, started: Instant, active: Instant) -> Exit {
    tokio::select! {
        biased;
        () = limits.cancel.cancelled() => Exit::Cancelled,
        exit = at(limits.timeout.and_then(|it| started.checked_add(it)), Exit::TimedOut) => exit,
        exit = at(limits.idle.and_then(|it| active.checked_add(it)), Exit::Idle) => exit,
    }
}

async fn at(deadline: Option<Instant>, exit: Exit) -> Exit {
    match deadline {
        // A timer never fires on its first poll, which is all it gets under a flood of output.
        Some(deadline) if deadline <= Instant::now() => {}
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
    exit
}

fn exit_of(wait_status: u32) -> Exit {
    let status = ExitStatus::from_raw(wait_status as i32);
    status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code)
}

async fn failure(problem: &str, link: Link) -> Error {
    match text::one_line(&link.end().await, 600).as_str() {
        "" => Error::unusable(problem),
        reason => Error::unusable(format!("{problem}: {reason}")),
    }
}
