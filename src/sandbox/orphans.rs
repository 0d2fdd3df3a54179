//! Finding host processes by the mark that their session gave them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::model::{Error, Result};

/// Every process of a session inherits this variable. The relay, whose environment others cannot
/// read, has the same assignment as its name.
pub const VARIABLE: &str = "_CLOCHE_SESSION";

const PATIENCE: Duration = Duration::from_secs(20);

/// Gives out marks: `repository/instance/session`.
pub struct Marks {
    pub owner: String,
    /// Tells the sessions of this connection from those of earlier ones.
    pub instance: String,
}

impl Marks {
    pub fn new(owner: &str) -> Self {
        Self { owner: owner.to_owned(), instance: random_name() }
    }

    pub fn next(&self) -> String {
        format!("{}/{}/{}", self.owner, self.instance, random_name())
    }

    /// Ends the processes of this repository's earlier sessions, and counts them.
    pub async fn sweep(&self) -> Result<usize> {
        let repository = format!("{}/", self.owner);
        let ours = format!("{repository}{}/", self.instance);
        end(move |mark| mark.starts_with(&repository) && !mark.starts_with(&ours)).await
    }
}

pub fn random_name() -> String {
    format!("{:012x}", uuid::Uuid::new_v4().as_u128() >> 80)
}

/// Kills the processes whose mark is `wanted` and all below them, and waits until they are gone.
pub async fn end(wanted: impl Fn(&str) -> bool + Send + 'static) -> Result<usize> {
    let ending = tokio::task::spawn_blocking(move || {
        let deadline = Instant::now() + PATIENCE;
        let mut ended = HashSet::new();
        loop {
            let (relays, commands): (Vec<_>, Vec<_>) =
                find(&wanted, &ended).into_iter().partition(|process| process.is_relay);
            // Relays go last: they adopt the processes that have shed the mark, keeping them in sight.
            let doomed = if commands.is_empty() { relays } else { commands };
            let Some(first) = doomed.first() else { return Ok(ended.len()) };
            if Instant::now() > deadline {
                let pid = first.pid;
                return Err(Error::unusable(format!(
                    "process {pid} of an earlier run will not end"
                ))
                .hint("end it yourself, then run the same command again"));
            }
            for process in doomed {
                if let Some(pid) = Pid::from_raw(process.pid) {
                    let _ = kill_process(pid, Signal::KILL);
                }
                ended.insert(process.pid);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    ending.await.map_err(Error::unusable)?
}

struct Process {
    pid: i32,
    is_relay: bool,
}

/// A dying process loses its mark before it is gone, so those in `killed` are found without one.
fn find(wanted: &impl Fn(&str) -> bool, killed: &HashSet<i32>) -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| pid != std::process::id() as i32)
        .collect();
    let has_mark = |pid: i32, file: &str, entries: usize| {
        let content = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        content.split(|&byte| byte == 0).take(entries).filter_map(mark_in).any(wanted)
    };

    let mut found = Vec::new();
    for &pid in &pids {
        let is_relay = has_mark(pid, "cmdline", 1);
        if is_relay
            || has_mark(pid, "environ", usize::MAX)
            || (killed.contains(&pid) && parent_if_alive(pid).is_some())
        {
            found.push(Process { pid, is_relay });
        }
    }
    if found.is_empty() {
        return found;
    }

    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for &pid in pids.iter().filter(|&&pid| found.iter().all(|process| process.pid != pid)) {
        if let Some(parent) = parent_if_alive(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        let below = children.remove(&process.pid).unwrap_or_default();
        found.extend(below.into_iter().map(|pid| Process { pid, is_relay: false }));
        next += 1;
    }
    found
}

fn mark_in(entry: &[u8]) -> Option<&str> {
    str::from_utf8(entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"=")?).ok()
}

fn parent_if_alive(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}
