//! One turn's requests to the model: checked, given the real key, streamed back and watched.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HeaderValue};
use hyper::{Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;

use super::anthropic::{self, Anthropic, error_response};
use super::message::{Body, body};
use super::{Fault, FaultKind, Gateway, lock};
use crate::model::Events;

/// The API's own limit.
const LARGEST_REQUEST: usize = 32 << 20;
const LARGEST_ERROR: usize = 256 << 10;

/// How the provider has treated one turn so far.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// How many answers arrived whole.
    pub answers: u32,
    /// Whether the last request still lacks its answer, or the end of it.
    pub waiting: bool,
    /// What last went wrong, unless a whole answer has come since.
    pub fault: Option<Fault>,
}

pub struct ModelRoute {
    provider: Anthropic,
    placeholder: String,
    traffic: Arc<Mutex<Traffic>>,
    give_up: CancellationToken,
}

impl ModelRoute {
    pub fn new(provider: Anthropic, give_up: CancellationToken) -> Self {
        let placeholder = format!("cloche-placeholder-{}", uuid::Uuid::new_v4().simple());
        Self { provider, placeholder, traffic: Arc::default(), give_up }
    }

    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub fn traffic(&self) -> Traffic {
        lock(&self.traffic).clone()
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        gateway: &Gateway,
        events: &Events,
    ) -> Response<Body> {
        // Agents do without a token count, so its fate says nothing of the turn.
        let watch = Watch(anthropic::asks_model(request.uri()).then(|| self.traffic.clone()));
        match self.admit(request, gateway, events).await {
            Ok(request) => self.forward(request, gateway, watch).await,
            Err((status, why)) => error_response(status, &why),
        }
    }

    /// The request as it may go upstream.
    async fn admit(
        &self,
        request: Request<Incoming>,
        gateway: &Gateway,
        events: &Events,
    ) -> Result<Request<Body>, (StatusCode, String)> {
        let (mut head, content) = request.into_parts();
        head.uri = (self.provider.path_for(&head.method, &head.uri))
            .ok_or((StatusCode::NOT_FOUND, "only the Messages API is served".into()))?;
        if !self.provider.swap_key(&mut head.headers, &self.placeholder) {
            return Err((StatusCode::UNAUTHORIZED, "that is not this step's key".into()));
        }
        let content = (Limited::new(content, LARGEST_REQUEST).collect().await)
            .map_err(|cause| (StatusCode::PAYLOAD_TOO_LARGE, cause.to_string()))?
            .to_bytes();
        let parsed = serde_json::from_slice(&content)
            .map_err(|cause| (StatusCode::BAD_REQUEST, format!("the body is not JSON: {cause}")))?;
        if let Some(what) = anthropic::remote_access(&parsed) {
            let why = format!("blocked {what}, by which the provider would reach other hosts");
            gateway.warn_once(events, &format!("the gateway {why}"));
            return Err((StatusCode::BAD_REQUEST, why));
        }
        // Answers are read on their way back.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(Request::from_parts(head, body(content)))
    }

    async fn forward(
        &self,
        request: Request<Body>,
        gateway: &Gateway,
        watch: Watch,
    ) -> Response<Body> {
        let (dialer, target) = (&gateway.0.dialer, &self.provider.target);
        watch.asked();
        let sending = async { dialer.send(target, &dialer.way_to(target).await?, request).await };
        let (mut head, answer) = match sending.await {
            Ok(response) => response.into_parts(),
            Err(cause) => {
                let detail = format!("{target}: {cause}");
                let response = error_response(StatusCode::BAD_GATEWAY, &detail);
                watch.failed(Fault { kind: FaultKind::Unreachable, detail });
                return response;
            }
        };
        if head.status.is_success() {
            return Response::from_parts(head, Watched { answer, watch }.boxed());
        }
        let complaint = Limited::new(answer, LARGEST_ERROR).collect().await.unwrap_or_default();
        let complaint = String::from_utf8_lossy(&complaint.to_bytes()).into_owned();
        // Some servers quote the key that they refuse.
        let complaint = self.provider.secrets.redact(&complaint).into_owned();
        let fault = anthropic::classify(head.status, &head.headers, &complaint);
        let is_hopeless = watch.0.is_some() && fault.kind == FaultKind::BadKey;
        watch.failed(fault);
        if is_hopeless {
            self.give_up.cancel();
        }
        head.headers.remove(CONTENT_LENGTH);
        Response::from_parts(head, body(complaint))
    }
}

/// Records how one request went, if it is one that counts.
struct Watch(Option<Arc<Mutex<Traffic>>>);

impl Watch {
    fn asked(&self) {
        self.update(|traffic| traffic.waiting = true);
    }

    fn answered(&mut self) {
        self.update(|traffic| {
            *traffic = Traffic { answers: traffic.answers + 1, waiting: false, fault: None };
        });
        self.0 = None;
    }

    fn failed(&self, fault: Fault) {
        self.update(|traffic| (traffic.waiting, traffic.fault) = (false, Some(fault)));
    }

    fn update(&self, change: impl FnOnce(&mut Traffic)) {
        let Some(traffic) = &self.0 else { return };
        let mut traffic = lock(traffic);
        // A refused key ends the turn, and must still be the reason when it has ended.
        if traffic.fault.as_ref().is_none_or(|fault| fault.kind != FaultKind::BadKey) {
            change(&mut traffic);
        }
    }
}

/// An answer on its way to the agent.
struct Watched {
    answer: Incoming,
    watch: Watch,
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.answer).poll_frame(context));
        match &frame {
            Some(Err(cause)) => {
                let detail = format!("its answer was cut off ({cause})");
                self.watch.failed(Fault { kind: FaultKind::Unavailable, detail });
            }
            Some(Ok(_)) if !self.answer.is_end_stream() => {}
            _ => self.watch.answered(),
        }
        Poll::Ready(frame)
    }
}
