//! The `claude` agent: Claude Code in print mode, with the model behind the gateway.

mod program;
mod transcript;

use async_trait::async_trait;
use serde_json::Value;

use self::program::Program;
use self::transcript::{Ending, Transcript};
use super::narrator::Narrator;
use super::{Agent, Context, Reply, Turn};
use crate::config::AgentConfig;
use crate::gateway::{Fault, FaultKind, Gateway, Provider, Traffic, Vendor};
use crate::model::{Error, Result, Secrets};
use crate::sandbox::{Command, Exit, Mount, Session};

pub struct Claude {
    program: Program,
    flags: Vec<String>,
    provider: Provider,
    gateway: Gateway,
    secrets: Secrets,
}

impl Claude {
    pub async fn connect(name: &str, config: &AgentConfig, context: &Context<'_>) -> Result<Self> {
        let flags = flags(config, context.gateway);
        let program = Program::find(name, config, &flags, context).await?;
        let provider = context.gateway.provider(Vendor::Anthropic)?;
        Ok(Self {
            program,
            flags,
            provider,
            gateway: context.gateway.clone(),
            secrets: context.secrets.clone(),
        })
    }
}

#[async_trait]
impl Agent for Claude {
    fn mounts(&self) -> Vec<Mount> {
        self.program.mount.iter().cloned().collect()
    }

    async fn run(&self, session: &mut Session, turn: Turn<'_>) -> Result<Reply> {
        let meter = turn.meter();
        let mut limits = turn.limits;
        let interrupt = limits.cancel.clone();
        limits.cancel = interrupt.child_token();
        let model =
            self.gateway.open_model(&self.provider, &meter, turn.events, limits.cancel.clone());

        let mut argv = [self.program.argv.as_slice(), &self.flags].concat();
        if has_fields(turn.schema) {
            argv.extend(["--json-schema".to_owned(), turn.schema.to_string()]);
        }
        let mut env = [turn.env, settings(session)].concat();
        env.extend([
            ("ANTHROPIC_BASE_URL".into(), self.provider.base_url(session.gateway_port())),
            (self.provider.variable().into(), model.placeholder().into()),
        ]);
        let egress = Some(model.egress());
        let command = Command { argv, env, stdin: turn.prompt.into(), limits, egress };

        let mut transcript = Transcript::new(Narrator::new(turn.log, turn.events, &self.secrets));
        let exit = session.exec(command, &mut transcript).await?;
        let ending = transcript.finish();

        if !interrupt.is_cancelled() {
            if let Some(fault) = provider_fault(exit, &ending, model.traffic()) {
                return Err(fault.to_error(&self.provider));
            }
            if !ending.started && matches!(exit, Exit::Code(_)) {
                let said = ending.noise.line();
                return Err(Error::unusable(format!("Claude Code {exit} before it began: {said}"))
                    .hint("check the agent's `cmd` and `extra_args`"));
            }
        }
        let failure = failure(exit, &ending);
        let output = ending.result.filter(|_| failure.is_none()).and_then(|it| it.output);
        Ok(Reply { exit, failure, output })
    }
}

fn flags(config: &AgentConfig, gateway: &Gateway) -> Vec<String> {
    let mut flags = vec!["--print", "--output-format", "stream-json", "--verbose"];
    // Nobody is there to answer a permission prompt; the sandbox is what bounds the agent.
    if !config.extra_args.iter().any(|flag| flag.starts_with("--permission-mode")) {
        flags.push("--dangerously-skip-permissions");
    }
    if let Some(model) = &config.model {
        flags.extend(["--model", model]);
    }
    flags.extend(config.extra_args.iter().map(String::as_str));
    // The gateway would refuse both, so the model would only waste turns on them.
    if !gateway.allows_web_tools() {
        flags.push("--disallowedTools=WebSearch,WebFetch");
    }
    flags.into_iter().map(String::from).collect()
}

fn settings(session: &Session) -> Vec<(String, String)> {
    let home = session.home().display().to_string();
    let settings = [
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
        ("DISABLE_TELEMETRY", "1"),
        // Its default is one folder in /tmp, which `local` sessions would share.
        ("CLAUDE_CODE_TMPDIR", &home),
        // Without this it won't skip permission prompts as root, which a rootless engine makes us.
        ("IS_SANDBOX", "1"),
    ];
    settings.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec()
}

fn has_fields(schema: &Value) -> bool {
    schema["properties"].as_object().is_some_and(|fields| !fields.is_empty())
}

/// The fault, if it was the provider that kept the turn from finishing.
fn provider_fault(exit: Exit, ending: &Ending, traffic: Traffic) -> Option<Fault> {
    if traffic.gave_up {
        return traffic.fault;
    }
    let Some(result) = &ending.result else {
        let is_stalled = exit == Exit::Idle || (exit == Exit::TimedOut && traffic.answers == 0);
        let stall = Fault { kind: FaultKind::Unavailable, detail: "it stopped answering".into() };
        let fault = traffic.fault.filter(|fault| fault.kind != FaultKind::Rejected);
        return fault.or((is_stalled && traffic.waiting).then_some(stall));
    };
    if !result.is_api_error {
        return None;
    }
    match traffic.fault {
        // Once the model has answered, what gets rejected is something in this conversation.
        Some(fault) if fault.kind == FaultKind::Rejected && traffic.answers > 0 => None,
        Some(fault) => Some(fault),
        // An error sent inside a stream is a whole answer to the gateway.
        None => ending.fault.map(|kind| Fault { kind, detail: result.reason.clone() }),
    }
}

/// Claude Code exits 0 after an interrupt and after denied edits, so its last event decides.
fn failure(exit: Exit, ending: &Ending) -> Option<String> {
    let what = match &ending.result {
        _ if !matches!(exit, Exit::Code(_)) => exit.to_string(),
        None => format!("{exit} and gave no result"),
        Some(result) if result.is_error => format!("failed: {}", result.reason),
        Some(result) if !result.denied.is_empty() => {
            format!("was denied permission to use {}", result.denied.join(", "))
        }
        Some(_) if !exit.success() => exit.to_string(),
        Some(_) => return None,
    };
    Some(format!("Claude Code {what}"))
}
