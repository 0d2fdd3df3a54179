//! One line into a task, taking the spellings that people and other tools use.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::object;
use crate::model::{Comment, Dependency, Error, Result, Task, text};
use crate::tracker::parse_priority;

const LONGEST_LINE: usize = 8 << 20;
const DEEPEST: usize = 128;
const ONE_A_LINE: &str = "the backlog holds one JSON object on each line; mend or remove this one";

/// `None` stands for a field that is absent or null.
#[derive(serde::Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    _type: Option<Scalar<'a>>,
    id: Option<String>,
    title: Option<String>,
    description: Option<String>,
    design: Option<String>,
    acceptance_criteria: Option<String>,
    notes: Option<String>,
    status: Option<String>,
    priority: Option<Priority>,
    issue_type: Option<String>,
    assignee: Option<String>,
    labels: Option<Vec<Option<String>>>,
    created_at: Option<Time>,
    updated_at: Option<Time>,
    closed_at: Option<Time>,
    close_reason: Option<String>,
    defer_until: Option<Time>,
    pinned: Option<Flag>,
    ephemeral: Option<Flag>,
    wisp: Option<Flag>,
    is_template: Option<Flag>,
    #[serde(borrow)]
    dependencies: Option<Vec<Option<EdgeFields<'a>>>>,
    comments: Option<Vec<Option<CommentFields>>>,
}

#[derive(serde::Deserialize)]
#[serde(expecting = "an object with `depends_on_id` and `type`")]
struct EdgeFields<'a> {
    depends_on_id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

#[derive(serde::Deserialize)]
#[serde(expecting = "an object with `author` and `text`")]
struct CommentFields {
    author: Option<String>,
    text: Option<String>,
    created_at: Option<Time>,
}

/// Enough of a row to tell what it is.
#[derive(serde::Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    _type: Option<Scalar<'a>>,
    #[serde(borrow)]
    id: Option<Scalar<'a>>,
}

/// `None` for a row that is no task, such as one of bd's memories.
pub fn task(line: &[u8]) -> Result<Option<Task>> {
    let line = checked(line)?;
    let fields = match serde_json::from_str::<Fields>(line) {
        Ok(fields) if is_task(fields._type.as_ref()) => fields,
        Ok(_) => return Ok(None),
        Err(error) => {
            let head = serde_json::from_str::<Head>(line);
            let is_other = head.is_ok_and(|head| !is_task(head._type.as_ref()));
            return if is_other { Ok(None) } else { Err(explain(line, &error)) };
        }
    };
    let task = fields.into_task();
    let lacks = |field: &str| {
        Error::usage(format!("this task has no `{field}`")).hint("add one, or remove the line")
    };
    if task.id.as_str().trim().is_empty() {
        return Err(lacks("id"));
    }
    if task.title.is_empty() && task.is_open() {
        return Err(lacks("title"));
    }
    Ok(Some(task))
}

/// The id of the task on this line, if it holds one.
pub fn id(line: &[u8]) -> Option<Cow<'_, str>> {
    let head: Head = serde_json::from_slice(line).ok()?;
    head.id.filter(|_| is_task(head._type.as_ref())).map(|id| id.0)
}

fn is_task(kind: Option<&Scalar>) -> bool {
    kind.is_none_or(|kind| kind.0.is_empty() || kind.0.eq_ignore_ascii_case("issue"))
}

fn checked(line: &[u8]) -> Result<&str> {
    if line.len() > LONGEST_LINE {
        let limit = LONGEST_LINE >> 20;
        return Err(Error::usage(format!("the line is over the limit of {limit} MiB"))
            .hint("keep long text in a file, and name that file in the task"));
    }
    if !line.trim_ascii_start().starts_with(b"{") {
        let markers = [b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||"];
        if markers.iter().any(|marker| line.starts_with(*marker)) {
            return Err(Error::usage("a merge conflict marker")
                .hint("keep one line for each task, and remove the markers"));
        }
        return Err(Error::usage("not a JSON object").hint(ONE_A_LINE));
    }
    if is_too_deep(line) {
        return Err(Error::usage(format!("values are nested over the limit of {DEEPEST} levels"))
            .hint("flatten that value, or keep it as a string"));
    }
    std::str::from_utf8(line).map_err(|error| {
        Error::usage(format!("not UTF-8 at column {}", error.valid_up_to() + 1))
            .hint("save the backlog as UTF-8")
    })
}

fn is_too_deep(line: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', line).nth(DEEPEST).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    line.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > DEEPEST
    })
}

fn explain(line: &str, error: &serde_json::Error) -> Error {
    let cause = |error: &serde_json::Error| {
        let text = error.to_string();
        text::one_line(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause), 200)
    };
    if let Err(error) = serde_json::from_str::<IgnoredAny>(line) {
        let message = match error.classify() {
            Category::Eof => "the line ends in the middle of its JSON".to_owned(),
            _ => format!("invalid JSON at column {}: {}", error.column(), cause(&error)),
        };
        let old_mac = line.contains("}\r{");
        return Error::usage(message).hint(if old_mac {
            "end lines with LF or CRLF"
        } else {
            ONE_A_LINE
        });
    }
    // serde does not say which field it was reading, so each one is tried alone.
    let culprit = object::members(line).unwrap_or_default().into_iter().find_map(|(key, value)| {
        let alone = format!("{{{}:{}}}", serde_json::Value::from(key.as_str()), &line[value]);
        serde_json::from_str::<Fields>(&alone).err().map(|error| (key, error))
    });
    match culprit {
        Some((key, error)) => Error::usage(format!("`{key}`: {}", cause(&error)))
            .hint(format!("correct `{key}` on that line")),
        None => Error::usage(cause(error)).hint("give each field once"),
    }
}

impl Fields<'_> {
    fn into_task(self) -> Task {
        let time = |field: Option<Time>| field.and_then(|time| time.0);
        let flag = |field: Option<Flag>| field.is_some_and(|flag| flag.0);
        let comments = self.comments.into_iter().flatten().flatten().map(|it| Comment {
            author: it.author.unwrap_or_default(),
            text: it.text.unwrap_or_default(),
            created_at: time(it.created_at),
        });
        let edges = self.dependencies.into_iter().flatten().flatten().map(|it| Dependency {
            depends_on_id: it.depends_on_id.into(),
            kind: word(it.kind, Dependency::BLOCKS, '-'),
            metadata: it.metadata.map_or_else(String::new, metadata),
        });
        Task {
            id: self.id.unwrap_or_default().into(),
            title: self.title.unwrap_or_default(),
            description: self.description.unwrap_or_default(),
            design: self.design.unwrap_or_default(),
            acceptance_criteria: self.acceptance_criteria.unwrap_or_default(),
            notes: self.notes.unwrap_or_default(),
            status: word(self.status, "open", '_'),
            // Some versions of bd leave a priority of 0 out.
            priority: self.priority.map_or(0, |priority| priority.0),
            issue_type: word(self.issue_type, "task", '-'),
            assignee: self.assignee.unwrap_or_default(),
            labels: self.labels.unwrap_or_default().into_iter().flatten().collect(),
            created_at: time(self.created_at),
            updated_at: time(self.updated_at),
            closed_at: time(self.closed_at),
            close_reason: self.close_reason.unwrap_or_default(),
            defer_until: time(self.defer_until),
            pinned: flag(self.pinned),
            ephemeral: flag(self.ephemeral) || flag(self.wisp),
            is_template: flag(self.is_template),
            dependencies: edges.collect(),
            comments: comments.collect(),
        }
    }
}

/// bd writes an edge's metadata as a string of JSON; people write the object itself.
fn metadata(raw: &RawValue) -> String {
    match raw.get() {
        r#""{}""# | "{}" => String::new(),
        raw => serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned()),
    }
}

/// A keyword in lower case, with `joint` between its words.
pub fn word(given: Option<String>, default: &str, joint: char) -> String {
    match given.filter(|it| !it.trim().is_empty()) {
        None => default.to_owned(),
        Some(word) if word.chars().all(|c| c.is_ascii_lowercase() || c == joint) => word,
        Some(word) => {
            word.trim().to_lowercase().replace([' ', '-', '_'], joint.encode_utf8(&mut [0; 4]))
        }
    }
}

/// A string, number or boolean, as text.
struct Scalar<'a>(Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Self)
    }
}

struct ScalarVisitor;

macro_rules! visit_as_text {
    ($($method:ident($kind:ty)),+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Self::Value, E> {
            Ok(value.to_string().into())
        })+
    };
}

impl<'de> de::Visitor<'de> for ScalarVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_borrowed_str<E>(self, value: &'de str) -> Result<Self::Value, E> {
        Ok(value.into())
    }

    visit_as_text!(
        visit_str(&str),
        visit_bool(bool),
        visit_u64(u64),
        visit_i64(i64),
        visit_f64(f64)
    );
}

fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let Scalar(given) = Scalar::deserialize(deserializer)?;
    read(given.trim()).ok_or_else(|| {
        de::Error::custom(format!("`{}` is not {expected}", text::one_line(&given, 40)))
    })
}

struct Priority(u8);

impl<'de> Deserialize<'de> for Priority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, "0 to 4, or P0 to P4", |given| parse_priority(given).ok().map(Self))
    }
}

struct Flag(bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, "true or false", |given| match given.to_lowercase().as_str() {
            "true" | "1" => Some(Self(true)),
            "false" | "0" | "" => Some(Self(false)),
            _ => None,
        })
    }
}

struct Time(Option<Timestamp>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, "a time such as 2026-01-31T09:30:00Z", |given| match given {
            "" => Some(Self(None)),
            _ => given.parse().ok().or_else(|| loose_time(given)).map(|time| Self(Some(time))),
        })
    }
}

/// A time with no zone is in UTC, so that every clone reads the same order. Dates that start with
/// the day or the month are refused: `01/02/2026` could be either.
fn loose_time(given: &str) -> Option<Timestamp> {
    if let Ok(number) = given.parse::<f64>() {
        match given.find('.').unwrap_or(given.len()) {
            9..=11 => return Timestamp::from_microsecond((number * 1e6) as i64).ok(),
            12 | 13 => return Timestamp::from_millisecond(number as i64).ok(),
            _ => {}
        }
    }
    if let Ok(time) = jiff::fmt::rfc2822::parse(given) {
        return Some(time.timestamp());
    }
    let dashed = given.replace('/', "-");
    let civil = |text: &str| {
        let civil: jiff::civil::DateTime = text.parse().ok()?;
        TimeZone::UTC.to_timestamp(civil).ok()
    };
    match dashed.split_whitespace().collect::<Vec<_>>()[..] {
        [whole] | [whole, "UTC" | "GMT"] => whole.parse().ok().or_else(|| civil(whole)),
        [date, time] | [date, time, "UTC" | "GMT" | "Z"] => {
            let joined = format!("{date}T{time}");
            joined.parse().ok().or_else(|| civil(&joined))
        }
        // As git and Go print it, Go with the zone's name last.
        [date, time, offset] | [date, time, offset, _] => {
            format!("{date}T{time}{offset}").parse().ok()
        }
        _ => None,
    }
}
