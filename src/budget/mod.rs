//! Counting what a loop spends, ending it at its caps, and waiting out its provider.

mod allowance;
mod caps;
mod clock;
mod outage;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::allowance::{Allowance, Overrun};
use self::caps::{Deadline, Scope};
pub use self::caps::{check_enforceable, check_prices};
pub use self::clock::Working;
use crate::config::Config;
use crate::model::{Error, ErrorKind, Result, Usage};
use crate::store::{LoopId, Store};

/// What all workers of one loop draw on. Cheap to clone.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    config: Config,
    store: Arc<Store>,
    loop_id: LoopId,
    runtime: Handle,
    spent: Mutex<Usage>,
    deadline: Option<Deadline>,
    /// Set when the deadline, and not a signal, cancelled `interrupt`.
    is_late: OnceLock<()>,
    interrupt: CancellationToken,
    /// No agent is called before this.
    paused_until: Mutex<Option<Timestamp>>,
    /// Cancelled once the loop has failed, so that waiting would be in vain.
    ending: CancellationToken,
}

impl Budget {
    /// Starts the loop's clock. `signal` is what a person cancels.
    pub fn open(
        config: &Config,
        store: Arc<Store>,
        loop_id: LoopId,
        signal: &CancellationToken,
        runtime: &Handle,
    ) -> Self {
        let shared = Arc::new(Shared {
            config: config.clone(),
            store,
            loop_id,
            runtime: runtime.clone(),
            spent: Mutex::default(),
            deadline: Deadline::of(&config.budgets, &jiff::ZonedDateTime::now()),
            is_late: OnceLock::new(),
            interrupt: signal.child_token(),
            paused_until: Mutex::default(),
            ending: CancellationToken::new(),
        });
        if let Some(Deadline { at, .. }) = shared.deadline {
            let shared = Arc::downgrade(&shared);
            runtime.spawn(async move {
                clock::sleep_until(at).await;
                if let Some(shared) = shared.upgrade().filter(|it| !it.interrupt.is_cancelled()) {
                    shared.is_late.get_or_init(|| ());
                    shared.interrupt.cancel();
                }
            });
        }
        Self(shared)
    }

    /// Cancelled by a signal, and when the loop's time is up.
    pub fn interrupt(&self) -> &CancellationToken {
        &self.0.interrupt
    }

    pub fn spent(&self) -> Usage {
        *lock(&self.0.spent)
    }

    /// Fails once the loop has reached a cap on tokens or dollars.
    pub fn check(&self) -> Result<()> {
        let reached = Scope::Loop.reached(&self.0.config.budgets, self.spent());
        reached.map_or(Ok(()), |reason| Err(caps::loop_is_over(&reason)))
    }

    /// `error`, unless it is an interruption that the deadline caused.
    pub fn explain(&self, error: Error) -> Error {
        self.lateness().filter(|_| error.kind == ErrorKind::Interrupted).unwrap_or(error)
    }

    /// Wakes the workers that wait for the provider, and has them give up.
    pub fn stop_waiting(&self) {
        self.0.ending.cancel();
    }

    fn lateness(&self) -> Option<Error> {
        let deadline = self.0.is_late.get().and(self.0.deadline.as_ref())?;
        Some(caps::loop_is_over(&format!("the loop's time is up ({})", deadline.cause)))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
