//! A task, as every tracker presents it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::TaskId;

/// Field names are those of Beads. `status` and `issue_type` are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: TaskId,
    pub title: String,
    pub description: String,
    pub design: String,
    pub acceptance_criteria: String,
    pub notes: String,
    pub status: String,
    /// 0 is the most urgent, 4 the least.
    pub priority: u8,
    pub issue_type: String,
    pub assignee: String,
    pub labels: Vec<String>,
    pub created_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
    pub dependencies: Vec<Dependency>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub depends_on_id: TaskId,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comment {
    pub author: String,
    pub text: String,
    pub created_at: Option<Timestamp>,
}
