//! Paths that only a person may let a change touch.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use crate::model::{Error, Result};

/// What cloche, CI, git or the user's own tools obey. A folder's name covers all that is in it.
const MACHINERY: &[&str] = &[
    ".norma",
    ".cloche",
    "**/*.cloche",
    ".beads",
    ".github/workflows",
    ".github/actions",
    ".gitea/workflows",
    ".forgejo/workflows",
    ".gitlab-ci.yml",
    ".gitlab/ci",
    ".ci",
    ".circleci",
    ".buildkite",
    ".woodpecker",
    ".woodpecker.yml",
    ".drone.yml",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    ".husky",
    ".githooks",
    ".git-hooks",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".lefthook.yml",
    "**/.gitattributes",
    ".gitmodules",
    ".lfsconfig",
];

/// Agents' settings, rules and skills.
const AGENTS: &[&str] = &[
    "**/AGENTS.md",
    "**/AGENTS.override.md",
    "**/CLAUDE.md",
    "**/CLAUDE.local.md",
    "**/GEMINI.md",
    "**/.agents",
    "**/.claude",
    "**/.codex",
    "**/.cursor",
    "**/.gemini",
    "**/.opencode",
    "**/.vibe",
    "**/.mcp.json",
    "**/.goosehints",
    ".cursorrules",
    "opencode.json",
    ".github/copilot-instructions.md",
    ".github/instructions",
];

const INTERPRETERS: &[&str] = &[
    ".", "source", "sh", "bash", "dash", "zsh", "ksh", "python", "node", "ruby", "perl", "php",
    "lua", "bun", "tsx", "pwsh",
];

/// Words after which another command starts.
const WRAPPERS: &[&str] = &[
    "!", "command", "do", "elif", "else", "env", "exec", "if", "nice", "run", "then", "time",
    "timeout", "until", "uv", "poetry", "while", "xvfb-run",
];

pub struct Protected {
    all: GlobSet,
    agents: GlobSet,
    /// The user's own patterns and the files that their commands run.
    added: Vec<String>,
}

impl Protected {
    /// `files` are protected by name, and so are the scripts that the shell `commands` run.
    pub fn new<'a>(
        patterns: &[String],
        files: impl IntoIterator<Item = PathBuf>,
        commands: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let files = files.into_iter().chain(commands.into_iter().flat_map(scripts_run_by));
        let mut files: Vec<_> =
            files.filter_map(|it| Some(tidy(&it)?.to_str()?.to_owned())).collect();
        files.sort();
        files.dedup();
        let anchored = patterns.iter().map(|pattern| {
            // As in `.gitignore`, a pattern with no inner slash matches at any depth.
            let pattern = pattern.trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            format!("{depth}{}", pattern.trim_start_matches("./").trim_start_matches('/'))
        });
        let builtin = MACHINERY.iter().chain(AGENTS).map(|it| (*it).to_owned());
        let all = builtin.chain(anchored).chain(files.iter().map(|it| globset::escape(it)));
        Ok(Self {
            all: compile(all)?,
            agents: compile(AGENTS.iter().map(|it| (*it).to_owned()))?,
            added: [patterns, &files].concat(),
        })
    }

    pub fn covers(&self, path: &str) -> bool {
        matches(&self.all, path)
    }

    pub fn is_agent_setting(&self, path: &str) -> bool {
        matches(&self.agents, path)
    }

    /// A list for an agent's prompt.
    pub fn describe(&self) -> String {
        let builtin = [
            ".norma/, .cloche/, *.cloche, .beads/",
            "CI definitions, git hooks, .gitattributes, .gitmodules",
            "agents' settings and rules, such as AGENTS.md, CLAUDE.md and .claude/",
        ];
        builtin
            .into_iter()
            .chain(self.added.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// Letter case is folded, as some file systems fold it.
fn compile(patterns: impl Iterator<Item = String>) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    let unusable = |cause| Error::usage(format!("`protect`: {cause}"));
    for pattern in patterns.map(|it| it.to_lowercase()) {
        set.add(GlobBuilder::new(&pattern).literal_separator(true).build().map_err(unusable)?);
    }
    set.build().map_err(unusable)
}

fn matches(set: &GlobSet, path: &str) -> bool {
    Path::new(&path.to_lowercase()).ancestors().any(|it| it != "" && set.is_match(it))
}

/// The path from the repository's root, if it stays inside.
fn tidy(path: &Path) -> Option<PathBuf> {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir if tidy.pop() => {}
            _ => return None,
        }
    }
    Some(tidy).filter(|it| it != "")
}

/// The files that a shell command executes. Those that it only reads are what a task is there to
/// change: `grep -q ok status.txt` names none.
fn scripts_run_by(script: &str) -> Vec<PathBuf> {
    let (mut folder, mut scripts) = (PathBuf::new(), Vec::new());
    for command in script.split([';', '&', '|', '(', ')', '`', '\n', '{', '}']) {
        let words = shlex::split(command).unwrap_or_else(|| {
            command.split_whitespace().map(|it| it.trim_matches(['"', '\'']).to_owned()).collect()
        });
        let is_prelude = |word: &&String| {
            WRAPPERS.contains(&word.as_str())
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let mut words = words.iter().skip_while(is_prelude);
        let Some(program) = words.next() else { continue };
        if program == "cd" {
            folder.extend(words.next());
            continue;
        }
        scripts.extend(program.contains('/').then(|| folder.join(program)));
        let name = program.rsplit('/').next().unwrap_or_default();
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if !INTERPRETERS.contains(&name) && !INTERPRETERS.contains(&unversioned) {
            continue;
        }
        let is_shell = name.ends_with("sh");
        let words: Vec<&String> = words.collect();
        let flags = words.iter().take_while(|it| it.starts_with('-') || **it == "pipefail").count();
        let has = |flag: &str| words[..flags].iter().any(|it| *it == flag);
        let is_inline = words[..flags].iter().any(|it| !it.starts_with("--") && it.ends_with('c'));
        if is_inline && is_shell {
            let inner: Vec<_> = words[flags..].iter().map(|it| it.as_str()).collect();
            scripts.extend(scripts_run_by(&inner.join(" ")).iter().map(|it| folder.join(it)));
        } else if !(is_inline || has("-m") || has("-n") || has("--check") || has("--test")) {
            scripts.extend(words.get(flags).map(|it| folder.join(it)));
        }
    }
    scripts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_that_commands_run_are_protected_and_their_data_is_not() {
        let commands = [
            "CI=1 ./ci/lint --all && sh -eu tests/run.sh src/a.sh",
            "cd web; timeout 60 python3.12 'my tool.py' | grep -q ok status.txt",
            "bash -c 'node check.js'",
            "python -m py_compile app.py; sh -n lib.sh",
        ];
        let protected = Protected::new(&[], [], commands).unwrap();
        assert_eq!(protected.added, ["check.js", "ci/lint", "tests/run.sh", "web/my tool.py"]);
    }

    #[test]
    fn patterns_cover_folders_in_any_letter_case() {
        let patterns = ["migrations/".to_owned(), "/db/*.sql".to_owned()];
        let protected = Protected::new(&patterns, [], []).unwrap();
        for path in [".NORMA/x", "a/claude.md", "a/migrations/1", "db/a.sql", ".claude"] {
            assert!(protected.covers(path), "{path}");
        }
        for path in ["norma", "a/db/a.sql", "db/a/b.sql", ".github/README.md"] {
            assert!(!protected.covers(path), "{path}");
        }
    }
}
