//! The workflow language and its engine.
