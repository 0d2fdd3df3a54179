//! A trial session, which shows what a sandbox can run before any task depends on it.

use std::time::Duration;

use super::Context;
use super::lines::Tail;
use crate::config::SandboxKind;
use crate::model::{Error, Result};
use crate::sandbox::{Command, Exit, Limits, Mount, Session, Spec};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Probe(Session);

impl Probe {
    pub async fn start(context: &Context<'_>, mounts: &[Mount]) -> Result<Self> {
        let spec = Spec { mounts: mounts.to_vec(), ..context.probe.clone() };
        context.sandbox.start(&spec).await.map(Self)
    }

    pub fn session(&self) -> &Session {
        &self.0
    }

    /// How `argv` ended, with no input and no network, and the last that it printed.
    pub async fn run(
        &mut self,
        argv: Vec<String>,
        env: Vec<(String, String)>,
    ) -> Result<(Exit, String)> {
        let limits = Limits { timeout: Some(PATIENCE), ..Limits::default() };
        let mut said = Tail::default();
        let exit =
            self.0.exec(Command { argv, env, limits, ..Command::default() }, &mut said).await?;
        Ok((exit, said.line()))
    }

    pub async fn has_program(&mut self, program: &str) -> Result<bool> {
        let script =
            r#"case $1 in */*) [ -f "$1" ] && [ -x "$1" ] ;; *) command -v -- "$1" ;; esac"#;
        self.holds(script, program).await
    }

    pub async fn has_file(&mut self, path: &str) -> Result<bool> {
        self.holds(r#"[ -e "$1" ]"#, path).await
    }

    async fn holds(&mut self, condition: &str, subject: &str) -> Result<bool> {
        // A shell's own "not found" is 127 too, which must not be taken for a missing shell.
        let script = format!("{condition} || exit 1");
        let argv = ["sh", "-c", &script, "sh", subject].map(String::from).to_vec();
        match self.run(argv, Vec::new()).await? {
            (Exit::Code(code @ (0 | 1)), _) => Ok(code == 0),
            (exit, said) => Err(Error::unusable(format!("`sh` {exit} in the sandbox: {said}"))
                .hint("the sandbox needs a POSIX shell on its PATH")),
        }
    }
}

/// How to put `what` where this sandbox's commands find it.
pub fn install_hint(context: &Context<'_>, what: &str) -> String {
    match context.sandbox.kind() {
        SandboxKind::Docker => {
            format!("install {what} in the image (`.norma/Dockerfile`, or `sandbox.image`)")
        }
        _ => format!("install {what}, in a folder on PATH"),
    }
}
