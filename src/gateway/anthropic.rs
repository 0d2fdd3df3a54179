//! What the gateway knows of Anthropic's Messages API.

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Response, StatusCode, Uri};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::message::{Body, response};
use super::upstream::Target;
use super::{Environment, Fault, FaultKind};
use crate::model::{Error, Result, Secrets, text};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// In Claude Code's own order of preference.
const KEY_VARIABLES: [&str; 3] =
    ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
const MESSAGES: &str = "/v1/messages";
const COUNT_TOKENS: &str = "/v1/messages/count_tokens";
/// Tool types, less their dates, that the provider runs on its own network.
const REMOTE_TOOLS: [&str; 3] = ["web_", "code_execution", "mcp_"];

/// An address and a key. It has no `Debug`, and gives the key to nothing but a request.
#[derive(Clone)]
pub struct Anthropic {
    pub(super) target: Target,
    path_prefix: String,
    variable: &'static str,
    credential: (HeaderName, HeaderValue),
    pub(super) secrets: Secrets,
}

impl Anthropic {
    pub(super) fn from_environment(environment: &Environment) -> Result<Self> {
        let found = KEY_VARIABLES.iter().find_map(|&name| Some((name, environment.get(name)?)));
        let (variable, key) = found.ok_or_else(|| {
            Error::unusable("no key: neither ANTHROPIC_API_KEY nor CLAUDE_CODE_OAUTH_TOKEN is set")
                .hint(
                    "with a Claude subscription, run `claude setup-token` and export the token \
                     as CLAUDE_CODE_OAUTH_TOKEN",
                )
                .hint("with an API key, export it as ANTHROPIC_API_KEY")
        })?;
        let (header, value) = match variable {
            "ANTHROPIC_API_KEY" => (API_KEY, key.to_owned()),
            _ => (AUTHORIZATION, format!("Bearer {key}")),
        };
        let is_one_word = key.bytes().all(|byte| byte.is_ascii_graphic());
        let mut value =
            HeaderValue::from_str(&value).ok().filter(|_| is_one_word).ok_or_else(|| {
                Error::unusable(format!(
                    "{variable} holds a space or another character that no key has"
                ))
                .hint("copy the key again, on one line")
            })?;
        value.set_sensitive(true);

        let base = environment.get("ANTHROPIC_BASE_URL").unwrap_or("https://api.anthropic.com");
        let (target, path_prefix) = parse_base(base).ok_or_else(|| {
            // The value is not shown, as it may hold a password.
            Error::unusable("ANTHROPIC_BASE_URL is not an http(s) URL without a login or a query")
                .hint("write it as `https://api.anthropic.com`, or unset it")
        })?;
        let secrets = Secrets::new([(variable.to_owned(), key.to_owned())]);
        Ok(Self { target, path_prefix, variable, credential: (header, value), secrets })
    }

    /// The variable that holds the key. The agent gets its placeholder in the same one, so that
    /// it speaks the way that kind of key needs.
    pub fn variable(&self) -> &'static str {
        self.variable
    }

    /// The upstream path for a request, if the key may be used on it.
    pub(super) fn path_for(&self, method: &Method, uri: &Uri) -> Option<Uri> {
        if method != Method::POST || ![MESSAGES, COUNT_TOKENS].contains(&uri.path()) {
            return None;
        }
        format!("{}{}", self.path_prefix, uri.path_and_query()?).parse().ok()
    }

    /// Replaces `placeholder` with the key. False if the headers don't carry it.
    pub(super) fn swap_key(&self, headers: &mut HeaderMap, placeholder: &str) -> bool {
        let (plain, bearer) = (headers.remove(API_KEY), headers.remove(AUTHORIZATION));
        let is_ours = plain.is_some_and(|it| it == placeholder)
            || bearer.is_some_and(|it| it == format!("Bearer {placeholder}"));
        if is_ours {
            headers.insert(self.credential.0.clone(), self.credential.1.clone());
        }
        is_ours
    }
}

fn parse_base(base: &str) -> Option<(Target, String)> {
    let uri: Uri = base.parse().ok()?;
    let is_plain =
        uri.scheme().is_some() && uri.query().is_none() && !uri.authority()?.as_str().contains('@');
    Some((Target::of(&uri).filter(|_| is_plain)?, uri.path().trim_end_matches('/').to_owned()))
}

/// Whether the request asks the model for an answer, and does not just count tokens.
pub fn asks_model(uri: &Uri) -> bool {
    uri.path() == MESSAGES
}

/// Names what, in a request, would have the provider reach the network for the agent.
pub fn remote_access(request: &Value) -> Option<String> {
    let mut kinds = items(&request["tools"]).filter_map(|tool| tool["type"].as_str());
    if let Some(kind) = kinds.find(|kind| REMOTE_TOOLS.iter().any(|it| kind.starts_with(it))) {
        return Some(format!("the tool `{}`", text::one_line(kind, 60)));
    }
    if items(&request["mcp_servers"]).next().is_some() {
        return Some("a remote MCP server".into());
    }
    items(&request["messages"]).any(names_url).then(|| "an attachment by URL".into())
}

fn names_url(block: &Value) -> bool {
    let (source, content) = (&block["source"], &block["content"]);
    source["type"] == "url"
        || (content.is_object() && names_url(content))
        || items(content).chain(items(&source["content"])).any(names_url)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The gateway's own refusal, in the shape that the API's clients show to people.
pub fn error_response(status: StatusCode, message: &str) -> Response<Body> {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        404 => "not_found_error",
        413 => "request_too_large",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let error = json!({"type": kind, "message": format!("cloche gateway: {message}")});
    response(status, "application/json", json!({"type": "error", "error": error}).to_string())
}

pub fn classify(status: StatusCode, headers: &HeaderMap, body: &str) -> Fault {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let message = parsed["error"]["message"].as_str().unwrap_or(body);
    let says = |words: &str| message.to_lowercase().contains(words);
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let number = |name: &str| header(name)?.parse::<i64>().ok();
    let retry_at = number("retry-after")
        .and_then(|seconds| Timestamp::now().checked_add(SignedDuration::from_secs(seconds)).ok());
    let kind = match status.as_u16() {
        401 => FaultKind::BadKey,
        402 => FaultKind::NoCredit,
        400 if says("credit balance") => FaultKind::NoCredit,
        400 | 429 if says("usage limit") => FaultKind::UsageLimit { resets: retry_at },
        429 if header("anthropic-ratelimit-unified-status") == Some("rejected") => {
            let reset = number("anthropic-ratelimit-unified-reset");
            let resets = reset.and_then(|second| Timestamp::from_second(second).ok());
            FaultKind::UsageLimit { resets: resets.or(retry_at) }
        }
        429 => FaultKind::RateLimit { resets: retry_at },
        403 | 407 => FaultKind::Forbidden,
        404 => FaultKind::NotFound,
        400 | 413 | 422 => FaultKind::Rejected,
        _ => FaultKind::Unavailable,
    };
    Fault { kind, detail: text::one_line(&format!("{} {message}", status.as_u16()), 300) }
}
