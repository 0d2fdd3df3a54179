//! Where a loop's changes go.

use crate::config::{Config, Delivery};
use crate::git::{Oid, Remote};
use crate::landing::{Target, Upstream};
use crate::model::Result;

/// The target that `deliver` asks for, freshly fetched. `local` is at the commit `start`.
pub(super) fn aim(config: &Config, local: Target, start: Oid) -> Result<Target> {
    if config.deliver == Delivery::Commit {
        return Ok(local);
    }
    let remote = Remote::of(local.repo.clone(), &local.branch)?;
    let upstream = Upstream::connect(remote, &local.branch, start)?;
    local.on(upstream)
}
