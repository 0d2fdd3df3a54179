//! Errors, as the models' APIs word them.

use hyper::{HeaderMap, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::gateway::message::{Body, response};
use crate::gateway::{Fault, FaultKind};
use crate::model::text;

const DETAIL_CHARS: usize = 300;

/// The gateway's own refusal, in a shape that the clients of every API show to people.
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

/// The fault behind an HTTP error.
pub fn classify(status: StatusCode, headers: &HeaderMap, body: &str) -> Fault {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let error = if parsed["error"].is_object() { &parsed["error"] } else { &parsed };
    let message = error["message"].as_str().unwrap_or(body);
    let says = |words: &str| message.to_lowercase().contains(words);
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let number = |name: &str| header(name)?.parse::<i64>().ok();
    let retry_at = number("retry-after").and_then(in_seconds);
    let kind = match (status.as_u16(), by_code(error)) {
        (401, _) => FaultKind::BadKey,
        (_, Some(FaultKind::UsageLimit { resets })) => {
            FaultKind::UsageLimit { resets: resets.or(retry_at) }
        }
        (402, _) | (_, Some(FaultKind::NoCredit)) => FaultKind::NoCredit,
        (400, _) if says("credit balance") => FaultKind::NoCredit,
        (400 | 429, _) if says("usage limit") => FaultKind::UsageLimit { resets: retry_at },
        (429, _) if header("anthropic-ratelimit-unified-status") == Some("rejected") => {
            let reset = number("anthropic-ratelimit-unified-reset");
            let resets = reset.and_then(|second| Timestamp::from_second(second).ok());
            FaultKind::UsageLimit { resets: resets.or(retry_at) }
        }
        (429, _) => FaultKind::RateLimit { resets: retry_at },
        (403 | 407, _) => FaultKind::Forbidden,
        (404, _) | (_, Some(FaultKind::NotFound)) => FaultKind::NotFound,
        (400 | 413 | 422, _) => FaultKind::Rejected,
        _ => FaultKind::Unavailable,
    };
    Fault { kind, detail: text::one_line(&format!("{} {message}", status.as_u16()), DETAIL_CHARS) }
}

/// The fault behind an error that came inside an answer.
pub fn classify_within(error: &Value) -> Fault {
    let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
    let kind = by_code(error).unwrap_or(FaultKind::Unavailable);
    Fault { kind, detail: text::one_line(&message, DETAIL_CHARS) }
}

fn by_code(error: &Value) -> Option<FaultKind> {
    [&error["code"], &error["type"]].into_iter().find_map(|code| match code.as_str()? {
        "invalid_api_key" | "authentication_error" => Some(FaultKind::BadKey),
        "insufficient_quota" | "billing_error" => Some(FaultKind::NoCredit),
        "usage_limit_reached" => {
            let at = error["resets_at"].as_i64().and_then(|it| Timestamp::from_second(it).ok());
            let resets = at.or_else(|| error["resets_in_seconds"].as_i64().and_then(in_seconds));
            Some(FaultKind::UsageLimit { resets })
        }
        "rate_limit_exceeded" | "rate_limit_error" => Some(FaultKind::RateLimit { resets: None }),
        "model_not_found" | "invalid_model" => Some(FaultKind::NotFound),
        "context_length_exceeded" | "invalid_prompt" | "invalid_request_error" => {
            Some(FaultKind::Rejected)
        }
        _ => None,
    })
}

fn in_seconds(seconds: i64) -> Option<Timestamp> {
    Timestamp::now().checked_add(SignedDuration::from_secs(seconds)).ok()
}
