//! A JSON Schema for the config. Keys and defaults come from the table of keys, so that only each
//! key's meaning and shape are written here.

mod entries;
mod shapes;

use serde_json::{Value, json};

use super::keys::{self, Key};
use super::schema::{AgentConfig, Config};

/// In draft 7, which editors know best.
pub fn json_schema() -> Value {
    // An agent named `*` shows its defaults under the keys' own patterns.
    let mut built_in = Config::default();
    built_in.agents.insert("*".to_owned(), AgentConfig::default());
    let head = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cloche's config",
    });
    shapes::with(head, at(&[], &built_in))
}

/// A null is allowed anywhere: it leaves a setting as it was.
fn at(path: &[&str], built_in: &Config) -> Value {
    if let Some(key) = keys::find(path) {
        return of_key(key, built_in);
    }
    let mut section = json!({ "type": ["object", "null"], "additionalProperties": false });
    for name in keys::children(path) {
        let child = at(&[path, &[name]].concat(), built_in);
        if name == "*" {
            section["propertyNames"] = json!({ "pattern": shapes::NAME });
            section["additionalProperties"] = child;
        } else {
            section["properties"][name] = child;
        }
    }
    section
}

/// A key with no entry takes any value. A test finds it.
fn of_key(key: &Key, built_in: &Config) -> Value {
    let Some((shape, meaning)) = entries::of(key.pattern) else { return json!({}) };
    let mut schema = shapes::with(json!({ "description": meaning }), shapes::or_null(shape));
    // These two hold a stand-in until the user, or the agent's type, gives a value.
    let has_default = !matches!(key.pattern, "agents.*.type" | "agents.*.cmd");
    if let Some((_, default)) =
        (key.show)(built_in).pop().filter(|it| has_default && !it.1.is_null())
    {
        schema["default"] = default;
    }
    schema
}
