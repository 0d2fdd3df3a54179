//! The workflow language and its engine. The only I/O is reading workflow and prompt files.
//!
//! A file goes through `syntax` (what was written) and `compile` (what it means, and whether it can
//! end) to become a [`Workflow`]. An [`Engine`] then says which step comes next.

mod builtin;
mod compile;
mod definition;
mod diagnostic;
mod draw;
mod engine;
mod graph;
mod library;
mod marker;
mod source;
mod syntax;
mod template;

pub use builtin::builtin_files;
pub use definition::{
    Action, AgentCommand, Collect, CollectMode, Container, Outlet, Step, Target, TokenLimit, Wire,
    Workflow,
};
pub use diagnostic::{Diagnostic, Report, Severity};
pub use engine::{End, Engine, Launch, MAX_LAUNCHES, Next};
pub use library::{Library, Listing, validate};
pub use marker::MarkerScanner;
pub use template::{Scope, Template};
