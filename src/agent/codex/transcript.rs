//! The events of `codex exec --json`, turned into a readable log and an ending.

use serde_json::{Map, Value};

use crate::agent::ending::{End, Ending};
use crate::agent::json_lines::{Listener, items, plain_id, string, text_of};
use crate::agent::narrator::Narrator;
use crate::agent::output;
use crate::sandbox::Exit;

#[derive(Default)]
pub struct Transcript {
    has_begun: bool,
    conversation: Option<String>,
    end: Option<End>,
    /// Its last message, if that is an object.
    output: Option<Map<String, Value>>,
}

impl Listener for Transcript {
    fn hear(&mut self, event: &Value, narrator: &mut Narrator<'_>) {
        match string(&event["type"]) {
            "thread.started" => self.conversation = plain_id(&event["thread_id"]),
            "turn.started" => self.has_begun = true,
            "item.started" => announce(&event["item"], narrator),
            "item.completed" => self.complete(&event["item"], narrator),
            // Runs that end well have these too.
            "error" => narrator.say(string(&event["message"])),
            "turn.completed" => self.end = Some(End::Finished),
            "turn.failed" => {
                self.end = Some(End::errored(narrator.quote(string(&event["error"]["message"]))));
            }
            _ => {}
        }
    }
}

impl Transcript {
    pub fn ending(self, exit: Exit, last_words: String) -> Ending {
        let unsaid = if self.has_begun { End::Unreported } else { End::NotBegun(last_words) };
        let end = self.end.unwrap_or(unsaid);
        Ending { exit, end, conversation: self.conversation, output: self.output }
    }

    fn complete(&mut self, item: &Value, narrator: &mut Narrator<'_>) {
        let result = match string(&item["type"]) {
            "agent_message" => {
                self.output = output::parse(string(&item["text"]));
                return narrator.say(string(&item["text"]));
            }
            "error" => return narrator.note(string(&item["message"])),
            "command_execution" => text_of(&item["aggregated_output"]),
            "mcp_tool_call" => {
                text_of(&item["result"]["content"]) + string(&item["error"]["message"])
            }
            "file_change" | "web_search" => String::new(),
            _ => return,
        };
        announce(item, narrator);
        let is_error = ["failed", "declined"].contains(&string(&item["status"]));
        narrator.tool_result(string(&item["id"]), &result, is_error);
    }
}

/// Some calls are reported only once they have ended.
fn announce(item: &Value, narrator: &mut Narrator<'_>) {
    let id = string(&item["id"]);
    match string(&item["type"]) {
        _ if narrator.is_open(id) => {}
        "command_execution" => narrator.tool_use(id, "shell", &item["command"]),
        "web_search" => narrator.tool_use(id, "web_search", &item["query"]),
        "file_change" => {
            let paths: Vec<_> = items(&item["changes"]).map(|it| string(&it["path"])).collect();
            narrator.tool_use(id, "edit", &paths.join(" ").into());
        }
        "mcp_tool_call" => {
            let tool = format!("mcp__{}__{}", string(&item["server"]), string(&item["tool"]));
            narrator.tool_use(id, &tool, &item["arguments"]);
        }
        _ => {}
    }
}
