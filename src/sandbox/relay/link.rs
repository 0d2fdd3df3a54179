//! Frames on stdin and stdout.

use std::io::{self, Read, Write};

use crate::wire::{self, Kind};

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
    Some((kind, number, payload))
}
