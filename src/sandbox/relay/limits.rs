//! Limits that need no cgroup, for bubblewrap. The relay takes them on, and commands inherit them.
//!
//! They cannot be set from outside: there, a limit on processes would count all of the user's.

use std::ffi::{c_int, c_ulong};
use std::io;

const RLIMIT_DATA: c_int = 2;
const RLIMIT_NPROC: c_int = 6;

const WORD: usize = c_ulong::BITS as usize;
const MOST_CPUS: usize = 8192;
type CpuSet = [c_ulong; MOST_CPUS / WORD];
const NO_CPUS: CpuSet = [0; MOST_CPUS / WORD];

unsafe extern "C" {
    safe fn getrlimit(resource: c_int, limits: &mut [c_ulong; 2]) -> c_int;
    safe fn setrlimit(resource: c_int, limits: &[c_ulong; 2]) -> c_int;
    safe fn sched_getcpu() -> c_int;
    fn sched_getaffinity(pid: c_int, size: usize, set: &mut CpuSet) -> c_int;
    fn sched_setaffinity(pid: c_int, size: usize, set: &CpuSet) -> c_int;
}

/// Takes `memory=BYTES`, `pids=COUNT` or `cpus=COUNT`. Call it before any thread is started.
pub fn apply(limit: &str) -> io::Result<()> {
    let applied = match limit.split_once('=').map(|(name, most)| (name, most.parse())) {
        Some(("memory", Ok(bytes))) => lower(RLIMIT_DATA, bytes),
        Some(("pids", Ok(count))) => lower(RLIMIT_NPROC, count),
        Some(("cpus", Ok(count))) => keep_cpus(count as usize),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    };
    applied.map_err(|error| io::Error::other(format!("cannot set {limit}: {error}")))
}

fn lower(resource: c_int, most: c_ulong) -> io::Result<()> {
    let mut limits = [0; 2];
    checked(getrlimit(resource, &mut limits))?;
    checked(setrlimit(resource, &limits.map(|limit| limit.min(most))))
}

fn keep_cpus(count: usize) -> io::Result<()> {
    let [mut allowed, mut kept] = [NO_CPUS; 2];
    // SAFETY: the size is that of the set.
    checked(unsafe { sched_getaffinity(0, size_of::<CpuSet>(), &mut allowed) })?;
    // Counting from where the scheduler has put us spreads sandboxes over the machine.
    let first = sched_getcpu().max(0) as usize;
    let places = (first..MOST_CPUS).chain(0..first).map(|cpu| (cpu / WORD, 1 << (cpu % WORD)));
    for (word, bit) in places.filter(|(word, bit)| allowed[*word] & bit != 0).take(count) {
        kept[word] |= bit;
    }
    // SAFETY: as above.
    checked(unsafe { sched_setaffinity(0, size_of::<CpuSet>(), &kept) })
}

fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
