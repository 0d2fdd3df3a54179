//! A sandbox's only way out.

use tokio::io::DuplexStream;

/// Takes the loopback connections that one command makes to the gateway's port.
pub trait Egress: Send + Sync {
    /// Serves `connection` in the background. It is closed when the command ends.
    fn accept(&self, connection: DuplexStream);
}
