//! Backlogs.
