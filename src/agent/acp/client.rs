//! The client's side of one turn: from `initialize` to the end of the prompt.
//!
//! It offers no file or terminal services, so all of the agent's work stays in the sandbox.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use super::rpc::Rpc;
use super::updates::Updates;
use crate::agent::ending::{End, Ending};
use crate::agent::json_lines::{Listener, items, string};
use crate::agent::narrator::Narrator;
use crate::agent::output;
use crate::agent::referee::Referee;
use crate::gateway::FaultKind;
use crate::model::{Error, Result, text};
use crate::sandbox::Exit;

const PROTOCOL: u64 = 1;
const AUTH_REQUIRED: i64 = -32000;

/// What the client is to get done.
pub struct Errand<'a> {
    /// Its name in the config.
    pub agent: &'a str,
    /// The `cwd` and `mcpServers` of the session.
    pub place: Value,
    pub resume: Option<&'a str>,
    /// The session's `model` and `mode`.
    pub choices: VecDeque<(&'static str, &'a str)>,
    pub prompt: String,
    pub schema: Option<&'a Value>,
}

/// Which of our requests awaits its reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Greeting,
    Authenticating,
    Opening,
    Choosing(&'static str),
    Prompting,
    Reminding,
}

pub struct Client<'a> {
    errand: Errand<'a>,
    rpc: Rpc,
    referee: Referee,
    updates: Updates,
    stage: Stage,
    /// The method by which it takes up an old session, if it has one.
    resume_by: Option<&'static str>,
    /// The ways to log in that need no person, and have not been tried.
    auth_methods: VecDeque<String>,
    session: String,
    /// The reply that opened the session, which lists what can be chosen.
    offers: Value,
    output: Option<Map<String, Value>>,
    end: Option<Result<End>>,
}

impl Listener for Client<'_> {
    fn hear(&mut self, message: &Value, narrator: &mut Narrator<'_>) {
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            _ if self.is_over() => {}
            (Some("session/request_permission"), Some(id)) => self.permit(id, params, narrator),
            (Some(_), Some(id)) => self.rpc.refuse(id),
            // Earlier ones replay an old session's history.
            (Some("session/update"), None)
                if self.has_begun() && params["sessionId"] == self.session =>
            {
                self.updates.take(&params["update"], narrator);
            }
            _ if self.rpc.is_reply(message) => {
                self.end = match message.get("error").filter(|it| !it.is_null()) {
                    Some(error) => self.refused(error, narrator),
                    None => self.granted(&message["result"], narrator),
                }
                .transpose();
                if self.is_over() {
                    self.rpc.hang_up();
                }
            }
            _ => {}
        }
    }
}

impl<'a> Client<'a> {
    pub fn start(errand: Errand<'a>, mut rpc: Rpc, referee: Referee) -> Self {
        let hello = json!({
            "protocolVersion": PROTOCOL,
            "clientCapabilities": {},
            "clientInfo": { "name": "cloche", "version": env!("CARGO_PKG_VERSION") },
        });
        rpc.request("initialize", &hello);
        Self {
            errand,
            rpc,
            referee,
            updates: Updates::default(),
            stage: Stage::Greeting,
            resume_by: None,
            auth_methods: VecDeque::new(),
            session: String::new(),
            offers: Value::Null,
            output: None,
            end: None,
        }
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some()
    }

    fn has_begun(&self) -> bool {
        matches!(self.stage, Stage::Prompting | Stage::Reminding)
    }

    pub fn ending(
        mut self,
        exit: Exit,
        last_words: String,
        narrator: &mut Narrator<'_>,
    ) -> Result<Ending> {
        self.updates.end_message(narrator);
        let end = match self.end.take() {
            Some(end) => end?,
            None if self.has_begun() => End::Unreported,
            None if matches!(exit, Exit::Idle | Exit::TimedOut)
                && self.stage == Stage::Greeting =>
            {
                return Err(self.unusable("never answered `initialize`", "cmd"));
            }
            None => End::NotBegun(last_words),
        };
        let conversation = self.resume_by.map(|_| self.session);
        Ok(Ending { exit, end, conversation, output: self.output })
    }

    fn ask(&mut self, stage: Stage, method: &str, params: &Value) -> Result<Option<End>> {
        self.stage = stage;
        self.rpc.request(method, params);
        Ok(None)
    }

    /// Takes the next step after a good reply, or gives the end.
    fn granted(&mut self, result: &Value, narrator: &mut Narrator<'_>) -> Result<Option<End>> {
        match self.stage {
            Stage::Greeting => self.learn(result).and_then(|()| self.open()),
            Stage::Authenticating => self.open(),
            Stage::Opening => {
                let id = self.errand.resume.or(result["sessionId"].as_str());
                self.session =
                    id.ok_or_else(|| self.unusable("named no session", "cmd"))?.to_owned();
                self.offers = result.clone();
                self.choose()
            }
            Stage::Choosing(_) => self.choose(),
            Stage::Prompting | Stage::Reminding => {
                self.conclude(string(&result["stopReason"]), narrator)
            }
        }
    }

    fn refused(&mut self, error: &Value, narrator: &Narrator<'_>) -> Result<Option<End>> {
        let data = error.get("data").filter(|it| !it.is_null());
        let data = data.map(|it| format!(" {it}")).unwrap_or_default();
        let reason = narrator.quote(&format!("{}{data}", string(&error["message"])));
        let needs_login = error["code"] == AUTH_REQUIRED;
        // An agent may have a method for each variable that a key can be in.
        if (self.stage == Stage::Authenticating || (needs_login && self.stage == Stage::Opening))
            && let Some(method) = self.auth_methods.pop_front()
        {
            return self.ask(Stage::Authenticating, "authenticate", &json!({ "methodId": method }));
        }
        match self.stage {
            _ if needs_login || self.stage == Stage::Authenticating => {
                Ok(Some(End::Errored { reason, kind: Some(FaultKind::BadKey) }))
            }
            // The work was done, however the reminder went.
            Stage::Reminding => Ok(Some(End::Finished)),
            Stage::Prompting => Ok(Some(match fault_of(&error["code"]) {
                None => End::errored(reason),
                kind => End::Errored { reason, kind },
            })),
            Stage::Opening if self.errand.resume.is_some() => Ok(Some(End::NotBegun(reason))),
            Stage::Choosing(key) => {
                Err(self.unusable(&format!("refused the {key}: {reason}"), key))
            }
            _ => Err(self.unusable(&format!("could not open a session: {reason}"), "cmd")),
        }
    }

    fn learn(&mut self, hello: &Value) -> Result<()> {
        let (version, abilities) = (&hello["protocolVersion"], &hello["agentCapabilities"]);
        if *version != PROTOCOL {
            let version = text::one_line(&version.to_string(), 20);
            return Err(self.unusable(&format!("speaks version {version}, not {PROTOCOL}"), "cmd"));
        }
        let needs_http = items(&self.errand.place["mcpServers"]).any(|it| it["type"] == "http");
        if needs_http && abilities["mcpCapabilities"]["http"] != true {
            return Err(self.unusable("takes no MCP server by `url`", "mcp"));
        }
        let loads = (abilities["loadSession"] == true).then_some("session/load");
        let resumes = abilities["sessionCapabilities"]["resume"].is_object();
        self.resume_by = resumes.then_some("session/resume").or(loads);
        // The others open a browser or a terminal, and wait there.
        let methods = items(&hello["authMethods"]).filter(|it| it["type"] != "terminal");
        let ids = methods.map(|method| string(&method["id"]).to_owned());
        self.auth_methods = ids.filter(|id| id.to_lowercase().contains("key")).collect();
        Ok(())
    }

    fn open(&mut self) -> Result<Option<End>> {
        let mut params = self.errand.place.clone();
        let method = match (self.errand.resume, self.resume_by) {
            (None, _) => "session/new",
            (Some(_), None) => return Ok(Some(End::NotBegun("it cannot resume".into()))),
            (Some(id), Some(method)) => {
                params["sessionId"] = id.into();
                method
            }
        };
        self.ask(Stage::Opening, method, &params)
    }

    /// Makes the next choice, by the newer method if the agent offers it, or else prompts.
    fn choose(&mut self) -> Result<Option<End>> {
        let Some((key, value)) = self.errand.choices.pop_front() else {
            let prompt = std::mem::take(&mut self.errand.prompt);
            return self.prompt(Stage::Prompting, &prompt);
        };
        let is_for_key = |it: &&Value| it["category"] == key || it["id"] == key;
        let option = items(&self.offers["configOptions"]).find(is_for_key);
        let mut params = json!({ "sessionId": self.session });
        let method = match option {
            Some(option) => {
                (params["configId"], params["value"]) = (option["id"].clone(), value.into());
                "session/set_config_option".to_owned()
            }
            None => {
                params[format!("{key}Id")] = value.into();
                format!("session/set_{key}")
            }
        };
        self.ask(Stage::Choosing(key), &method, &params)
    }

    fn prompt(&mut self, stage: Stage, text: &str) -> Result<Option<End>> {
        let params =
            json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] });
        self.ask(stage, "session/prompt", &params)
    }

    fn conclude(&mut self, reason: &str, narrator: &mut Narrator<'_>) -> Result<Option<End>> {
        let (message, is_first) =
            (self.updates.end_message(narrator), self.stage == Stage::Prompting);
        if reason != "end_turn" {
            let failed = End::Failed(format!("stopped early ({})", text::one_line(reason, 40)));
            return Ok(Some(if is_first { failed } else { End::Finished }));
        }
        let Some(schema) = self.errand.schema else { return Ok(Some(End::Finished)) };
        self.output = output::parse(&message);
        match output::reminder(schema, self.output.as_ref()).filter(|_| is_first) {
            Some(reminder) => self.prompt(Stage::Reminding, &reminder),
            None => Ok(Some(End::Finished)),
        }
    }

    fn permit(&mut self, id: &Value, params: &Value, narrator: &mut Narrator<'_>) {
        let (request, only_reads) = self.updates.request(&params["toolCall"], narrator);
        let option = |kind: &str| {
            let mut options = items(&params["options"]);
            options.find(|it| it["kind"] == kind).map(|it| it["optionId"].clone())
        };
        let yes = option("allow_once").or_else(|| option("allow_always"));
        let no = option("reject_once").or_else(|| option("reject_always"));
        let answer = self.rpc.answer_to(id);
        self.referee.decide(request, only_reads, move |is_allowed| {
            let outcome = match if is_allowed { yes } else { no } {
                Some(option) => json!({ "outcome": "selected", "optionId": option }),
                None => json!({ "outcome": "cancelled" }),
            };
            answer(json!({ "outcome": outcome }));
        });
    }

    fn unusable(&self, what: &str, key: &str) -> Error {
        let agent = self.errand.agent;
        Error::unusable(format!("the ACP agent `{agent}` {what}"))
            .hint(format!("check `agents.{agent}.{key}`"))
    }
}

/// Gemini CLI gives its provider's HTTP status as the code, and 500 for any error that has none.
fn fault_of(code: &Value) -> Option<FaultKind> {
    match code.as_u64()? {
        401 => Some(FaultKind::BadKey),
        403 => Some(FaultKind::Forbidden),
        404 => Some(FaultKind::NotFound),
        429 => Some(FaultKind::RateLimit { resets: None }),
        502..=504 => Some(FaultKind::Unavailable),
        _ => None,
    }
}
