//! The requests that change something.

use axum::Form;
use axum::extract::Query;
use axum::response::Response;
use serde::Deserialize;

use super::pages::OfTask;
use super::visit::Visit;
use crate::service::hub;
use crate::service::steer::Guidance;

#[derive(Deserialize)]
pub struct Steering {
    text: String,
    #[serde(default)]
    now: bool,
    /// The same for each try at sending the same words.
    key: Option<String>,
}

#[derive(Deserialize)]
pub struct Reply {
    reply: Kind,
    #[serde(default)]
    text: String,
    stamp: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Answer,
    Approve,
    Reject,
    Retry,
}

pub async fn stop(visit: Visit) -> Response {
    let back = visit.links().overview();
    let done = visit.act(back, |visit, _| {
        visit.hub.stop(Some(&visit.root), &visit.run)?;
        Ok("The run is stopped.")
    });
    done.await
}

pub async fn steer(visit: Visit, Form(Steering { text, now, key }): Form<Steering>) -> Response {
    let back = visit.links().run(&visit.run.as_str().into());
    let done = visit.act(back, move |visit, _| {
        let guidance = Guidance { text: typed(&text), now, key };
        visit.hub.steer(Some(&visit.root), &visit.run, &guidance)?;
        Ok(if now { "Sent, to interrupt the agent." } else { "Sent. The next agent step gets it." })
    });
    done.await
}

pub async fn reply(
    visit: Visit,
    Query(OfTask { id }): Query<OfTask>,
    Form(Reply { reply, text, stamp }): Form<Reply>,
) -> Response {
    let (response, message) = match reply {
        Kind::Answer => (hub::Response::Answer(typed(&text)), "Answered."),
        Kind::Approve => (hub::Response::Approve, "Approved."),
        Kind::Reject => (hub::Response::Reject(typed(&text)), "Rejected."),
        Kind::Retry => (hub::Response::Retry, "Released for another try."),
    };
    let back = visit.links().task(&id);
    let done = visit.act(back, move |visit, board| {
        board.check_stamp(&id, &stamp)?;
        let responded = visit.hub.respond(&visit.root, &id, response);
        board.forget();
        Ok(responded.map(|_| message)?)
    });
    done.await
}

/// A form sends each line's end as CRLF.
fn typed(text: &str) -> String {
    text.replace("\r\n", "\n")
}
