//! Chromium, driven over the DevTools protocol with the mouse and the keys that a person has.
//!
//! ```ignore
//! let mut browser = need!(Browser::start());
//! browser.open(url).click("#steer textarea").write("Use tabs").click_on("Send").sees("#toast", "Sent");
//! ```

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{parts, world};

/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);
const FLAGS: &[&str] = &[
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-gpu",
    // Spinners drawn in software would take a core.
    "--force-prefers-reduced-motion",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

/// Gives the place to click, and keeps the element in `aim` until a click has hit it.
const AIM: &str = "(it) => {
    it.scrollIntoView({ block: 'nearest' });
    const box = it.getClientRects()[0];
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    if (!it.contains(document.elementFromPoint(x, y))) return false;
    if (!('aim' in window)) addEventListener('click', (click) => {
        if (!aim || aim.contains(click.target)) return void (aim = null);
        click.preventDefault();
        click.stopImmediatePropagation();
    }, true);
    window.aim = it;
    return [x, y];
}";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Option<Self> {
        parts::chromium()?;
        let home = tempfile::tempdir().unwrap();
        // It reads commands from descriptor 3, and answers on 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.args(FLAGS).arg(format!("--user-data-dir={}", home.path().display()));
        command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        command.env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut read = BufReader::new(output).split(0).map_while(Result::ok);
            read.try_for_each(|it| sender.send(serde_json::from_slice(&it).unwrap_or_default()))
        });
        let mut browser =
            Self { child, messages, session: None, calls: 0, events: Vec::new(), _home: home };
        let page = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": page["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1280, 900);
        Some(browser)
    }

    /// Null if the call failed, as one does while a page is being left.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|it| call["sessionId"] = it.clone());
        self.child.stdin.as_ref().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) -> &mut Self {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
        self
    }

    #[track_caller]
    pub fn open(&mut self, url: &str) -> &mut Self {
        self.eval("window.isOld = true");
        self.call("Page.navigate", json!({ "url": url }));
        self.until("!window.isOld && document.readyState == 'complete'")
    }

    /// The value of an expression, in which `$` is `querySelector`. Null if it throws.
    pub fn eval(&mut self, expression: &str) -> Value {
        let expression = format!("(($) => ({expression}))((it) => document.querySelector(it))");
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    fn await_value(&mut self, expression: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.eval(expression) {
                Value::Null | Value::Bool(false) => std::thread::sleep(Duration::from_millis(50)),
                value => return value,
            }
            if Instant::now() > deadline {
                let page = self.eval("location.href + '\\n' + document.body.innerText");
                let (page, faults) = (page.as_str().unwrap_or_default(), self.faults());
                panic!("waited in vain for {expression}, on {page}\n{faults:#?}");
            }
        }
    }

    #[track_caller]
    pub fn until(&mut self, condition: &str) -> &mut Self {
        self.await_value(&format!("Boolean({condition})"));
        self
    }

    /// Waits until the first element that matches shows these words.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, words: &str) -> &mut Self {
        let (selector, words) = (json!(selector), json!(words));
        self.until(&format!(
            "document.readyState == 'complete' && $({selector}).innerText.includes({words})"
        ))
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) -> &mut Self {
        self.click_element(&format!("$({})", json!(selector)))
    }

    /// Clicks the button or link that reads so, in the open dialog if there is one.
    #[track_caller]
    pub fn click_on(&mut self, words: &str) -> &mut Self {
        self.click_element(&format!(
            "[...($('dialog[open]') ?? document).querySelectorAll('a, button')]
                .find((it) => it.innerText.split('\\n')[0] == {})",
            json!(words)
        ))
    }

    /// Waits until nothing covers the element. A live page may move it between the aim and the
    /// click, which is then swallowed and made again.
    #[track_caller]
    fn click_element(&mut self, element: &str) -> &mut Self {
        world::until("a click to hit", || {
            let place = self
                .await_value(&format!("document.readyState == 'complete' && ({AIM})({element})"));
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({ "type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1 });
                self.call("Input.dispatchMouseEvent", event);
            }
            self.eval("Boolean(window.aim)") != true
        });
        self
    }

    pub fn write(&mut self, text: &str) -> &mut Self {
        self.call("Input.insertText", json!({ "text": text }));
        self
    }

    /// Presses keys, as in `g b` or `Tab Ctrl+Enter`.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.split(' ') {
            let (key, modifiers) = key.strip_prefix("Ctrl+").map_or((key, 0), |key| (key, 2));
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, if modifiers == 0 { "\r" } else { "" }),
                "Escape" => (27, ""),
                letter => (0, letter),
            };
            for (kind, text) in [("keyDown", text), ("keyUp", "")] {
                let event = json!({
                    "type": kind, "key": key, "text": text, "modifiers": modifiers, "windowsVirtualKeyCode": code,
                });
                self.call("Input.dispatchKeyEvent", event);
            }
        }
        self
    }

    /// The address of each request that a page has made.
    pub fn requests(&self) -> Vec<&str> {
        let sent = self.events.iter().filter(|it| it["method"] == "Network.requestWillBeSent");
        sent.filter_map(|it| it["params"]["request"]["url"].as_str()).collect()
    }

    /// Exceptions, and whatever was refused or malformed. A request that failed is none.
    pub fn faults(&self) -> Vec<&Value> {
        let is_fault = |it: &&Value| {
            let entry = &it["params"]["entry"];
            it["method"] == "Runtime.exceptionThrown"
                || (entry["level"] == "error" && entry["source"] != "network")
        };
        self.events.iter().filter(is_fault).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
