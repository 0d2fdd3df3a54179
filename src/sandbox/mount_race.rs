//! A transient fault of bubblewrap's.
//!
//! It lists the mounts below a folder that it binds, and then changes each. If one goes away in
//! between, as a container's or a snap's does, it fails before it has run anything.

/// How many times a start is tried before the fault counts as lasting.
pub const TRIES: usize = 5;

/// Whether the race may be why bubblewrap said this. The words that follow vary, so any failed
/// bind counts: a lasting one costs only the tries.
pub fn explains(said: &str) -> bool {
    said.contains("bwrap: Can't bind mount")
}
