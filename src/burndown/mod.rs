//! The loop that works through a backlog.

pub mod pick;
