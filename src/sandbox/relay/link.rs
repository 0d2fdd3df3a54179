//! Frames on stdin and stdout.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use crate::processes;
use crate::wire::{self, Kind};

const MOST_SILENT_MINUTES: u32 = 10;

static SILENT_MINUTES: AtomicU32 = AtomicU32::new(0);

pub fn note_life() {
    SILENT_MINUTES.store(0, Relaxed);
}

/// Ends the relay once cloche has long been silent: across a network, its death may close nothing.
pub fn watch() -> io::Result<()> {
    let watcher = thread::Builder::new().spawn(|| {
        while SILENT_MINUTES.fetch_add(1, Relaxed) < MOST_SILENT_MINUTES {
            thread::sleep(Duration::from_secs(60));
        }
        let _ = processes::kill_all();
        process::exit(1)
    });
    watcher.map(drop)
}

/// Blocks while cloche is behind, which is what holds back a command that prints too fast.
pub fn send(kind: Kind, number: u32, payload: &[u8]) {
    let mut stdout = io::stdout().lock();
    // A failure means that cloche is gone, which the main thread learns from stdin.
    let _ = stdout.write_all(&wire::encode(kind, number, payload)).and_then(|()| stdout.flush());
}

/// The next frame, or `None` once cloche is gone.
pub fn receive() -> Option<(Kind, u32, Vec<u8>)> {
    let mut stdin = io::stdin().lock();
    let mut header = [0; wire::HEADER];
    stdin.read_exact(&mut header).ok()?;
    let (kind, number, length) = wire::decode(header)?;
    let mut payload = vec![0; length];
    stdin.read_exact(&mut payload).ok()?;
    note_life();
    Some((kind, number, payload))
}
