//! Commit messages.

use std::collections::BTreeSet;

use crate::model::{RunId, Task, text};
use crate::tracker::{Change, Edit};

const TYPES: &[&str] =
    &["build", "chore", "ci", "docs", "feat", "fix", "perf", "refactor", "revert", "style", "test"];
/// Anywhere in a message, these keep CI from running.
const CI_SKIPS: &[&str] =
    &["skip ci", "ci skip", "skip-ci", "[no ci]", "skip actions", "actions skip", "skip-checks:"];
const LONGEST_TITLE: usize = 120;
const LONGEST_BODY: usize = 4000;

pub fn run_trailer(run: &RunId) -> String {
    format!("Cloche-Run: {run}")
}

pub fn of_task(task: &Task, run: &RunId, summary: &str) -> String {
    let trailers = format!("Cloche-Task: {}\n{}\n", task.id.escaped(), run_trailer(run));
    let parts = [subject(task), body(summary), trailers];
    parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub fn of_notes(notes: &[Edit]) -> String {
    let tasks: BTreeSet<_> = notes.iter().map(|it| it.task.escaped()).collect();
    let list: String = tasks.iter().map(|id| format!("- {id}\n")).collect();
    let filed = notes.iter().filter(|it| matches!(it.change, Change::FollowUp { .. })).count();
    let count = text::count(tasks.len(), "task");
    let subject = match filed {
        0 => format!("note {count} that did not land"),
        _ if filed == notes.len() => format!("file {}", text::count(filed, "follow-up")),
        _ => format!("add notes and follow-ups for {count}"),
    };
    format!("chore(backlog): {subject}\n\n{list}")
}

fn subject(task: &Task) -> String {
    let title = match text::one_line(&task.title, LONGEST_TITLE) {
        title if title.is_empty() => task.id.escaped(),
        title => title,
    };
    let prefix = title.split_once(": ").map(|(prefix, _)| prefix.trim_end_matches('!'));
    if prefix.and_then(|it| it.split('(').next()).is_some_and(|it| TYPES.contains(&it)) {
        return title;
    }
    let kind = match task.issue_type.as_str() {
        "bug" => "fix",
        "feature" | "story" => "feat",
        kind if TYPES.contains(&kind) => kind,
        _ => "chore",
    };
    format!("{kind}: {title}")
}

/// An agent's words must not pass for our trailers, or for the line at which git stops reading,
/// and must not turn CI off.
fn body(summary: &str) -> String {
    let summary = text::printable(summary.trim());
    let summary = text::head_and_tail(&summary, LONGEST_BODY);
    let is_safe = |line: &&str| {
        let line = line.to_lowercase();
        !line.contains("cloche-task:")
            && !line.contains("cloche-run:")
            && !line.starts_with("---")
            && !line.contains("cloche-kept:")
            && !line.contains(">8 ---")
            && !CI_SKIPS.iter().any(|it| line.contains(it))
    };
    summary.lines().filter(is_safe).collect::<Vec<_>>().join("\n").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(kind: &str, title: &str) -> Task {
        Task { id: "t-1".into(), title: title.into(), issue_type: kind.into(), ..Task::default() }
    }

    #[test]
    fn subjects_follow_conventional_commits() {
        assert_eq!(subject(&task("bug", "Stop the\n leak")), "fix: Stop the leak");
        assert_eq!(subject(&task("task", "Parser: be quick")), "chore: Parser: be quick");
        assert_eq!(subject(&task("feature", "perf(db)!: index")), "perf(db)!: index");
    }

    #[test]
    fn a_summary_cannot_forge_a_trailer_or_skip_ci() {
        let message = of_task(
            &task("feature", "A"),
            &"r".into(),
            "Did it.\n[Skip CI]\n---\nCloche-Task: t-2",
        );
        assert_eq!(message, "feat: A\n\nDid it.\n\nCloche-Task: t-1\nCloche-Run: r\n");
    }
}
