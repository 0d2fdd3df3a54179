//! Committed files that are made from the code.

use std::fs;

/// Fails unless the file holds `text`. With `CLOCHE_TEST_REGENERATE` it writes it.
#[track_caller]
pub fn is_current(path: &str, text: &str) {
    if std::env::var_os("CLOCHE_TEST_REGENERATE").is_some() {
        fs::write(path, text).unwrap();
    }
    let kept = fs::read_to_string(path).unwrap();
    let first = kept.lines().zip(text.lines()).find(|(old, new)| old != new);
    assert!(
        kept == text,
        "{path} is out of date ({first:?}): run `CLOCHE_TEST_REGENERATE=1 cargo test generated`"
    );
}
