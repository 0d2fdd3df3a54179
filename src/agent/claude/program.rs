//! Finding a Claude Code that the sandbox can run.

use std::io::Read;
use std::path::Path;

use crate::agent::Context;
use crate::agent::probe::{Probe, install_hint};
use crate::config::AgentConfig;
use crate::model::{Error, Result};
use crate::sandbox::{Exit, Mount};

pub struct Program {
    pub argv: Vec<String>,
    /// The host's copy, where the sandbox has none of its own.
    pub mount: Option<Mount>,
}

impl Program {
    pub async fn find(
        name: &str,
        config: &AgentConfig,
        flags: &[String],
        context: &Context<'_>,
    ) -> Result<Self> {
        let argv = if config.cmd.is_empty() { vec!["claude".into()] } else { config.cmd.clone() };
        let mut program = Self { argv, mount: None };
        let mut probe = Probe::start(context, &[]).await?;
        if !probe.has_program(&program.argv[0]).await? {
            let mount = on_host(name, &program.argv[0], context)?;
            program.argv[0] = context.sandbox.inside(&mount).display().to_string();
            probe = Probe::start(context, std::slice::from_ref(&mount)).await?;
            program.mount = Some(mount);
        }

        let version = program.version(&mut probe, context).await?;
        // Without it, every shell command fails and Claude Code still reports success.
        if !probe.has_program("bash").await? {
            return Err(Error::unusable("the sandbox has no `bash`, which Claude Code needs")
                .hint(install_hint(context, "bash")));
        }
        program.check_flags(name, flags, &mut probe).await?;
        let origin = program.mount.as_ref().map(|it| format!(", from {}", it.host.display()));
        context.events.detail(format!("agent `{name}`: {version}{}", origin.unwrap_or_default()));
        Ok(program)
    }

    async fn version(&self, probe: &mut Probe, context: &Context<'_>) -> Result<String> {
        let argv = [self.argv.clone(), vec!["--version".into()]].concat();
        let (exit, said) = probe.run(argv, super::settings(probe.session())).await?;
        if exit.success() {
            return Ok(said);
        }
        let Some(Mount { host, .. }) = &self.mount else {
            let program = &self.argv[0];
            return Err(Error::unusable(format!("`{program} --version` {exit}: {said}"))
                .hint(install_hint(context, "a working Claude Code")));
        };
        let why = match exit {
            _ if !is_linux_binary(host) => "it is not a Linux binary".to_owned(),
            // The file is there, so what is "not found" is its loader.
            Exit::Code(127) => "it needs glibc, which Alpine and busybox images lack".to_owned(),
            _ => format!("it {exit}: {said}"),
        };
        let host = host.display();
        Err(Error::unusable(format!(
            "the sandbox has no Claude Code, and cannot run the host's ({host}): {why}"
        ))
        .hint(install_hint(context, "Claude Code"))
        .hint("a Linux host's own copy runs in any image with glibc and bash, such as Debian's"))
    }

    /// With no prompt it stops right after reading its flags, and complains first of a bad one.
    async fn check_flags(&self, name: &str, flags: &[String], probe: &mut Probe) -> Result<()> {
        let argv = [&self.argv, flags, &["--json-schema".into(), "{}".into()]].concat();
        let (_, said) = probe.run(argv, super::settings(probe.session())).await?;
        if said.contains("error: unknown option") || said.contains("error: option") {
            return Err(Error::unusable(format!("Claude Code refused its arguments: {said}"))
                .hint(format!("check `agents.{name}.extra_args`, or update Claude Code")));
        }
        Ok(())
    }
}

fn on_host(name: &str, program: &str, context: &Context<'_>) -> Result<Mount> {
    let found = which::which_in(program, std::env::var_os("PATH"), context.repo_root);
    let path = found.map_err(|_| {
        Error::unusable(format!("there is no program `{program}`, in the sandbox or on the host"))
            .hint("install Claude Code: https://code.claude.com/docs/en/setup")
            .hint(format!("if it is not on PATH, give its path in `agents.{name}.cmd`"))
    })?;
    // The installers put a symlink on PATH, whose target a sandbox would not see.
    let host = path.canonicalize().map_err(|cause| Error::io("resolve", &path, &cause))?;
    Ok(Mount { host, name: format!("claude-{}", path_safe(name)) })
}

/// Two agents may bring different copies into one session.
fn path_safe(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn is_linux_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
