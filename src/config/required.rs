//! Settings that a run cannot do without, though other commands can.

use super::paths::REPO_CONFIG;
use super::schema::{AgentConfig, Config, GateEntry};
use crate::model::{Error, Result};

impl Config {
    pub fn gate(&self) -> Result<&[GateEntry]> {
        self.gate.as_deref().ok_or_else(|| {
            Error::usage("no gate is set, so nothing could verify a change")
                .hint(format!(
                    "name your test command in {REPO_CONFIG}, as in `gate: [\"make test\"]`; \
                     `cloche init` writes that file if there is none"
                ))
                .hint("`gate: []` runs without a gate")
        })
    }

    /// The name and settings of the agent that plays `step` of `workflow`.
    pub fn agent_for(&self, workflow: &str, step: &str) -> Result<(&str, &AgentConfig)> {
        let Some(first) = self.agents.keys().next() else {
            return Err(Error::unusable("no agent is configured").hint(format!(
                "add one to {REPO_CONFIG}, as in `agents: {{ main: {{ type: claude }} }}`"
            )));
        };
        let profile = &self.profile;
        let assigned = self.profiles.get(profile).and_then(|it| it.roles.get(workflow)?.get(step));
        let name = assigned.or(self.only_agent());
        let found = name.and_then(|name| self.agents.get_key_value(name));
        found.map(|(name, agent)| (name.as_str(), agent)).ok_or_else(|| {
            let names = self.agents.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Error::usage(format!(
                "profile `{profile}` does not say which agent ({names}) plays `{step}` in `{workflow}`"
            ))
            .hint(format!(
                "add it to {REPO_CONFIG}, as in \
                 `profiles: {{ {profile}: {{ {workflow}: {{ {step}: {first} }} }} }}`"
            ))
        })
    }

    /// Each step's key under `profiles`, with the agent that it names.
    pub(super) fn roles(&self) -> impl Iterator<Item = (String, &str)> {
        self.profiles.iter().flat_map(|(name, profile)| {
            profile.roles.iter().flat_map(move |(workflow, steps)| {
                steps.iter().map(move |(step, agent)| {
                    (format!("profiles.{name}.{workflow}.{step}"), agent.as_str())
                })
            })
        })
    }
}
