//! Trees that have passed the gate.

use jiff::Timestamp;

use super::{Store, now};
use crate::model::Result;

impl Store {
    pub fn has_passed(&self, key: &str) -> Result<bool> {
        self.exists("SELECT 1 FROM gates WHERE key = ?", [key])
    }

    pub fn record_pass(&self, key: &str) -> Result<()> {
        self.execute("REPLACE INTO gates VALUES (?, ?)", (key, now())).map(drop)
    }

    pub fn forget_pass(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM gates WHERE key = ?", [key]).map(drop)
    }

    pub fn forget_passes_before(&self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM gates WHERE passed_at < ?", [time.as_millisecond()]).map(drop)
    }
}
