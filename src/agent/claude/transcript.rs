//! Claude Code's `stream-json` output, turned into a readable log and an ending.

use serde_json::{Map, Value};

use crate::agent::lines::{Line, Lines, Tail};
use crate::agent::narrator::Narrator;
use crate::gateway::FaultKind;
use crate::model::text;
use crate::sandbox::{Output, Stream};

/// Far more than a model can write in one answer. Only tool results, such as images, are longer.
const LONGEST_EVENT: usize = 2 << 20;

#[derive(Default)]
pub struct Ending {
    /// Whether it got as far as printing an event.
    pub started: bool,
    pub result: Option<Outcome>,
    /// The class of provider fault that its last message reported.
    pub fault: Option<FaultKind>,
    /// What it printed other than events.
    pub noise: Tail,
}

/// The final `result` event.
pub struct Outcome {
    pub is_error: bool,
    pub is_api_error: bool,
    pub reason: String,
    /// The tools that it was not allowed to use.
    pub denied: Vec<String>,
    pub output: Option<Map<String, Value>>,
}

pub struct Transcript<'a> {
    lines: Lines,
    reader: Reader<'a>,
}

struct Reader<'a> {
    narrator: Narrator<'a>,
    ending: Ending,
}

impl<'a> Transcript<'a> {
    pub fn new(narrator: Narrator<'a>) -> Self {
        let reader = Reader { narrator, ending: Ending::default() };
        Self { lines: Lines::new(LONGEST_EVENT), reader }
    }

    pub fn finish(mut self) -> Ending {
        self.lines.flush(|line| self.reader.line(line));
        self.reader.ending
    }
}

impl Output for Transcript<'_> {
    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        match stream {
            Stream::Stdout => self.lines.push(bytes, |line| self.reader.line(line)),
            Stream::Stderr => {
                self.reader.ending.noise.write(stream, bytes);
                self.reader.narrator.stderr(bytes);
            }
        }
    }
}

impl Reader<'_> {
    fn line(&mut self, line: Line<'_>) {
        let bytes = match line {
            Line::Whole(bytes) => bytes,
            Line::TooLong(length) => {
                return self.narrator.note(text::cut_note(length as u64).trim());
            }
        };
        match serde_json::from_slice::<Value>(bytes) {
            Ok(event) if event.is_object() => self.event(&event),
            _ => {
                self.ending.noise.write(Stream::Stdout, bytes);
                self.narrator.note(&String::from_utf8_lossy(bytes));
            }
        }
    }

    /// Fields are picked out one by one, as the format grows with every release.
    fn event(&mut self, event: &Value) {
        self.ending.started = true;
        let blocks = items(&event["message"]["content"]);
        match (string(&event["type"]), string(&event["subtype"])) {
            ("system", "init") => {
                let (version, model) = (&event["claude_code_version"], &event["model"]);
                self.narrator.note(&format!(
                    "Claude Code {}, model {}",
                    string(version),
                    string(model)
                ));
            }
            ("system", "api_retry") => {
                let (why, attempt) = (string(&event["error"]), &event["attempt"]);
                self.narrator.say(&format!("the model request failed ({why}); retry {attempt}"));
            }
            ("assistant", _) => {
                self.ending.fault = fault_kind(string(&event["error"]));
                blocks.for_each(|block| self.said(block));
            }
            ("user", _) => blocks.for_each(|block| self.heard(block)),
            ("result", _) => self.ending.result = Some(outcome(event)),
            _ => {}
        }
    }

    fn said(&mut self, block: &Value) {
        match string(&block["type"]) {
            "text" => self.narrator.say(string(&block["text"])),
            "tool_use" => {
                self.narrator.tool_use(
                    string(&block["id"]),
                    string(&block["name"]),
                    &block["input"],
                );
            }
            _ => {}
        }
    }

    fn heard(&mut self, block: &Value) {
        if block["type"] != "tool_result" {
            return;
        }
        let content = &block["content"];
        let parts = items(content).filter_map(|part| part["text"].as_str());
        let output = content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n");
        self.narrator.tool_result(
            string(&block["tool_use_id"]),
            &output,
            block["is_error"] == true,
        );
    }
}

fn outcome(event: &Value) -> Outcome {
    let reasons =
        [&event["result"], &event["errors"][0], &event["terminal_reason"], &event["subtype"]];
    let reason = reasons.into_iter().map(string).find(|it| !it.is_empty()).unwrap_or_default();
    let tools = items(&event["permission_denials"]).map(|denial| string(&denial["tool_name"]));
    let mut denied: Vec<_> = tools.map(|tool| text::one_line(tool, 60)).collect();
    denied.sort();
    denied.dedup();
    // An API failure has the subtype `success`.
    let is_error = event["is_error"] == true || event["subtype"] != "success";
    Outcome {
        is_error,
        is_api_error: is_error
            && event["terminal_reason"].as_str().is_none_or(|reason| reason == "api_error"),
        reason: text::one_line(reason, 300),
        denied,
        output: event["structured_output"].as_object().cloned(),
    }
}

fn fault_kind(class: &str) -> Option<FaultKind> {
    match class {
        "authentication_failed" => Some(FaultKind::BadKey),
        "billing_error" => Some(FaultKind::NoCredit),
        "rate_limit" => Some(FaultKind::RateLimit { resets: None }),
        "server_error" | "overloaded" => Some(FaultKind::Unavailable),
        _ => None,
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
