//! Scripts that stand in for programs.

use std::path::PathBuf;
use std::process::Command;

/// Writes an executable script, and gives its path back. A child writes it: a handle of ours
/// could pass to another test's fork, and running the script would fail with "Text file busy".
pub fn write(path: PathBuf, script: &str) -> PathBuf {
    let steps = r#"mkdir -p "${1%/*}" && printf %s "$2" >"$1" && chmod 755 "$1""#;
    let status = Command::new("sh").args(["-c", steps, "sh"]).arg(&path).arg(script).status();
    assert!(status.unwrap().success(), "could not write {}", path.display());
    path
}
