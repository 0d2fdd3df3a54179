//! Claude Code's `stream-json` output, turned into a readable log and an ending.

use serde_json::{Map, Value};

use crate::agent::lines::{Line, Lines, Tail};
use crate::gateway::FaultKind;
use crate::model::{Events, text};
use crate::sandbox::{Output, Stream};

/// Far more than a model can write in one answer. Only tool results, such as images, are longer.
const LONGEST_EVENT: usize = 2 << 20;
/// How much of one tool's input or result the log keeps.
const LOGGED_BYTES: usize = 4000;
const DETAIL_CHARS: usize = 200;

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
    log: &'a mut dyn Output,
    events: &'a Events,
    ending: Ending,
}

impl<'a> Transcript<'a> {
    pub fn new(log: &'a mut dyn Output, events: &'a Events) -> Self {
        let reader = Reader { log, events, ending: Ending::default() };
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
                self.reader.log.write(stream, bytes);
            }
        }
    }
}

impl Reader<'_> {
    fn line(&mut self, line: Line<'_>) {
        let bytes = match line {
            Line::Whole(bytes) => bytes,
            Line::TooLong(length) => return self.log(text::cut_note(length as u64).trim()),
        };
        match serde_json::from_slice::<Value>(bytes) {
            Ok(event) if event.is_object() => self.event(&event),
            _ => {
                self.ending.noise.write(Stream::Stdout, bytes);
                self.log(&text::head_and_tail(&String::from_utf8_lossy(bytes), LOGGED_BYTES));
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
                self.log(&format!("Claude Code {}, model {}", string(version), string(model)));
            }
            ("system", "api_retry") => {
                let (why, attempt) = (string(&event["error"]), &event["attempt"]);
                self.announce(&format!("the model request failed ({why}); retry {attempt}"));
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
            "text" => self.announce(string(&block["text"])),
            "tool_use" => {
                let input = &block["input"];
                let gist = ["command", "pattern", "file_path", "description"]
                    .iter()
                    .find_map(|field| input[field].as_str())
                    .map_or_else(|| input.to_string(), str::to_owned);
                let gist = text::head_and_tail(&gist, LOGGED_BYTES);
                self.announce(&format!("{}: {gist}", string(&block["name"])));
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
        for part in content.as_str().into_iter().chain(parts) {
            for line in text::head_and_tail(part, LOGGED_BYTES).lines() {
                self.log(&format!("  | {line}"));
            }
        }
    }

    fn announce(&mut self, message: &str) {
        if !message.trim().is_empty() {
            self.events.detail(text::one_line(message, DETAIL_CHARS));
            self.log(message);
        }
    }

    fn log(&mut self, line: &str) {
        self.log.write(Stream::Stdout, format!("{}\n", line.trim_end()).as_bytes());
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
