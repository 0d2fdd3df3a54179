//! The fake GitHub, with pull requests.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::github::{GitHub, REPOSITORY, page};
use super::hosted::{KEY, Request, Response, Service, query, segments};

#[derive(Default)]
pub struct Forge {
    /// Answers all that is not about pull requests.
    pub issues: GitHub,
    /// Number `n` is at `n - 1`.
    pub pulls: Vec<Value>,
}

impl Forge {
    pub fn open(&mut self, fields: &Value) -> &mut Value {
        let (number, repo) = (self.pulls.len() + 1, json!({ "id": 1 }));
        self.pulls.push(json!({
            "number": number, "state": "open", "merged_at": null, "created_at": Timestamp::now(),
            "title": fields["title"], "body": fields["body"],
            "head": { "ref": fields["head"], "repo": repo }, "base": { "ref": fields["base"], "repo": repo },
            "html_url": format!("https://github.example/{REPOSITORY}/pull/{number}"),
        }));
        self.pulls.last_mut().unwrap()
    }

    /// The newest one from this branch.
    pub fn from(&mut self, head: &str) -> &mut Value {
        self.pulls.iter_mut().rfind(|it| it["head"]["ref"] == head).unwrap()
    }

    fn route(&mut self, request: &Request, path: &[String]) -> Response {
        let body = &request.body;
        match (request.method.as_str(), path) {
            ("GET", []) => {
                let state = query(request, "state").unwrap_or("open".into());
                let wanted = self.pulls.iter().rev().filter(|it| {
                    let head = format!("acme:{}", it["head"]["ref"].as_str().unwrap());
                    let is_own = it["head"]["repo"] == it["base"]["repo"];
                    (state == "all" || it["state"] == state)
                        && query(request, "head").is_none_or(|asked| is_own && asked == head)
                        && query(request, "base").is_none_or(|asked| it["base"]["ref"] == asked)
                });
                page(request, wanted.cloned().collect())
            }
            ("POST", []) => {
                let mut open = self.pulls.iter().filter(|it| it["state"] == "open");
                match open.any(|it| {
                    it["head"] == json!({ "ref": body["head"], "repo": it["base"]["repo"] })
                }) {
                    true => Response::refusal(422, "A pull request already exists"),
                    false => Response::new(201, self.open(body).clone()),
                }
            }
            ("PATCH", [number]) => {
                let pull = &mut self.pulls[number.parse::<usize>().unwrap() - 1];
                body.as_object().unwrap().iter().for_each(|(key, value)| pull[key] = value.clone());
                Response::ok(pull.clone())
            }
            _ => Response::refusal(404, "Not Found"),
        }
    }
}

impl Service for Forge {
    fn answer(&mut self, request: &Request) -> Response {
        let is_known = request.headers.get("authorization") == Some(&format!("Bearer {KEY}"));
        let ours = ["repos", "acme", "app", "pulls"].map(String::from);
        match segments(request).strip_prefix(&ours[..]) {
            Some(path) if is_known => self.route(request, path),
            _ => self.issues.answer(request),
        }
    }

    fn throttle(seconds: u64) -> Response {
        GitHub::throttle(seconds)
    }
}
