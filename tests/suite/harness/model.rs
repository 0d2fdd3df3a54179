//! A scripted Anthropic server on loopback, which the real Claude Code accepts as its model.
//!
//! ```ignore
//! let model = Model::start(|asked| {
//!     if asked.wants("verdict") {
//!         Answer::Output(json!({"verdict": "PASS"}))
//!     } else {
//!         asked.in_turn([Answer::bash("echo hi > a.txt"), Answer::Output(json!({}))])
//!     }
//! });
//! command.envs(model.env());
//! ```

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// What the model does with one request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Calls the named tool with this input.
    Tool(&'static str, Value),
    /// Gives the structured output, which ends the turn.
    Output(Value),
    Text(String),
    Fault(Fault),
}

impl Answer {
    pub fn bash(command: &str) -> Self {
        Self::Tool("Bash", json!({"command": command}))
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    BadKey,
    NoCredit,
    /// A subscription's limit, which resets at [`LIMIT_RESETS`].
    UsageLimit,
    /// A 429, with its `retry-after`.
    RateLimit(u32),
    NoSuchModel,
    PromptTooLong,
    ServerError,
    Overloaded,
    /// Hangs up in the middle of the answer.
    Cut,
    /// Begins an answer, then says nothing until the client hangs up.
    Stall,
}

/// 2100-01-01, in seconds since the epoch.
pub const LIMIT_RESETS: i64 = 4_102_444_800;

/// One HTTP request.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Request {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let head: Vec<_> = (stream.by_ref().lines())
            .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
            .collect::<Result<_, _>>()?;
        let (first, headers) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
        let headers: BTreeMap<_, _> = (headers.iter().filter_map(|line| line.split_once(':')))
            .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body)?;
        let mut words = first.split(' ').map(String::from);
        let (method, path) = (words.next().unwrap(), words.next().unwrap());
        Ok(Self { method, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    /// The text of the first user message, which holds the step's prompt.
    pub fn prompt(&self) -> String {
        let first = items(&self.body["messages"]).find(|message| message["role"] == "user");
        first.map(|message| text_of(&message["content"])).unwrap_or_default()
    }

    /// What each tool call so far gave back.
    pub fn tool_results(&self) -> Vec<String> {
        let blocks = items(&self.body["messages"]).flat_map(|message| items(&message["content"]));
        blocks.filter(|it| it["type"] == "tool_result").map(|it| text_of(&it["content"])).collect()
    }

    pub fn tool(&self, name: &str) -> Option<&Value> {
        items(&self.body["tools"]).find(|tool| tool["name"] == name)
    }

    /// Whether the step's output may have this field, which tells the steps of a workflow apart.
    pub fn wants(&self, field: &str) -> bool {
        let schema = self.tool("StructuredOutput").map(|tool| &tool["input_schema"]);
        schema.is_some_and(|schema| schema["properties"].get(field).is_some())
    }

    /// The first of `answers` that this conversation has not had yet, or a closing remark.
    pub fn in_turn(&self, answers: impl IntoIterator<Item = Answer>) -> Answer {
        answers.into_iter().nth(self.tool_results().len()).unwrap_or_else(|| Answer::text("Done."))
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text_of(content: &Value) -> String {
    let parts = items(content).filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

/// A loopback server with a thread for each connection. Dropping it stops it.
pub struct Server {
    pub address: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), stopped: Arc::default() };
        let (stopped, serve) = (server.stopped.clone(), Arc::new(serve));
        std::thread::spawn(move || {
            let connections = listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst));
            for stream in connections.flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that waits for a connection.
        let _ = TcpStream::connect(self.address);
    }
}

pub struct Model {
    server: Server,
    key: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    /// Script by what a request holds, never by how many came before: agents retry.
    pub fn start(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let key = format!("made-up-key-{}", uuid::Uuid::new_v4().simple());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let (own_key, seen) = (key.clone(), requests.clone());
        let server = Server::start(move |mut stream| {
            let request = Request::read(&mut BufReader::new(&stream))?;
            seen.lock().unwrap().push(request.clone());
            let has =
                |name: &str, value: &str| request.headers.get(name).is_some_and(|it| it == value);
            if !has("x-api-key", &own_key) && !has("authorization", &format!("Bearer {own_key}")) {
                return respond(&mut stream, &request, &Answer::Fault(Fault::BadKey));
            }
            if request.path.contains("/count_tokens") {
                return send_json(&mut stream, 200, "", &json!({"input_tokens": 1000}));
            }
            respond(&mut stream, &request, &script(&request))
        });
        Self { server, key, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The only key that it accepts.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The variables that point cloche at this model.
    pub fn env(&self) -> [(&'static str, String); 2] {
        [("ANTHROPIC_BASE_URL", self.url()), ("ANTHROPIC_API_KEY", self.key.clone())]
    }

    /// Every request so far, refused ones included.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn respond(stream: &mut TcpStream, request: &Request, answer: &Answer) -> io::Result<()> {
    let id = uuid::Uuid::new_v4().simple();
    let call = |name: &str, input: &Value| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input});
    let block = match answer {
        Answer::Tool(name, input) => call(name, input),
        Answer::Output(output) => call("StructuredOutput", output),
        Answer::Text(text) => json!({"type": "text", "text": text}),
        Answer::Fault(fault) => match refusal(*fault, request) {
            Some((status, headers, error)) => return send_json(stream, status, &headers, &error),
            None => json!({"type": "text", "text": "This answer never ends"}),
        },
    };
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant",
        "model": request.body["model"], "content": [block],
        "stop_reason": if block["type"] == "text" { "end_turn" } else { "tool_use" },
        "usage": {"input_tokens": 1000, "output_tokens": 50},
    });
    let is_broken = matches!(answer, Answer::Fault(_));
    if request.body["stream"] != true && !is_broken {
        return send_json(stream, 200, "", &message);
    }
    let head = "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close";
    write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n")?;
    for event in events(message).iter().take(if is_broken { 3 } else { usize::MAX }) {
        let chunk = format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        stream.write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes())?;
    }
    match answer {
        Answer::Fault(Fault::Stall) => stream.read(&mut [0]).map(drop),
        Answer::Fault(_) => Ok(()),
        _ => stream.write_all(b"0\r\n\r\n"),
    }
}

/// A message of one block, as the events that stream it.
fn events(mut message: Value) -> [Value; 6] {
    let mut block = message["content"].as_array_mut().unwrap().remove(0);
    let delta = if block["type"] == "text" {
        json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
    } else {
        let input = std::mem::replace(&mut block["input"], json!({}));
        json!({"type": "input_json_delta", "partial_json": input.to_string()})
    };
    let end = json!({"stop_reason": message["stop_reason"].take()});
    let output_tokens = std::mem::replace(&mut message["usage"]["output_tokens"], json!(1));
    [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": end, "usage": {"output_tokens": output_tokens}}),
        json!({"type": "message_stop"}),
    ]
}

/// The status, extra headers and body of a fault that is an HTTP error.
fn refusal(fault: Fault, request: &Request) -> Option<(u16, String, Value)> {
    // Quoting the key, as some servers do, lets tests see that it is never passed on.
    let bad_key = format!("invalid x-api-key {:?}", request.headers.get("x-api-key"));
    let (status, kind, message) = match fault {
        Fault::BadKey => (401, "authentication_error", bad_key.as_str()),
        Fault::NoCredit => (400, "invalid_request_error", "Your credit balance is too low"),
        Fault::UsageLimit | Fault::RateLimit(_) => (429, "rate_limit_error", "Rate limited"),
        Fault::NoSuchModel => (404, "not_found_error", "model: unknown"),
        Fault::PromptTooLong => {
            (400, "invalid_request_error", "prompt is too long: 300000 tokens > 200000 maximum")
        }
        Fault::ServerError => (500, "api_error", "Internal server error"),
        Fault::Overloaded => (529, "overloaded_error", "Overloaded"),
        Fault::Cut | Fault::Stall => return None,
    };
    let limit = "anthropic-ratelimit-unified";
    let headers = match fault {
        Fault::RateLimit(seconds) => format!("retry-after: {seconds}\r\n"),
        Fault::UsageLimit => format!(
            "retry-after: 3600\r\n{limit}-status: rejected\r\n{limit}-reset: {LIMIT_RESETS}\r\n\
             {limit}-representative-claim: five_hour\r\n"
        ),
        _ => String::new(),
    };
    Some((status, headers, json!({"type": "error", "error": {"type": kind, "message": message}})))
}

fn send_json(stream: &mut TcpStream, status: u16, headers: &str, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    let response = format!(
        "HTTP/1.1 {status} Scripted\r\ncontent-type: application/json\r\nconnection: close\r\n\
         {headers}content-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes())
}
