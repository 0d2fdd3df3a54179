//! One turn's requests to the model: checked, given the real key, and streamed back.

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::api::{self, Api, Call, Reading, error_response};
use super::message::{Body, body};
use super::traffic::{Watch, Watched};
use super::{Fault, FaultKind, Gateway, Meter, Provider, Traffic, Vendor};
use crate::model::{Events, text};

/// The Messages API's own limit.
const LARGEST_REQUEST: usize = 32 << 20;
const LARGEST_ERROR: usize = 256 << 10;
const LONGEST_MODEL_NAME: usize = 200;

pub struct ModelRoute {
    provider: Provider,
    placeholder: String,
    meter: Meter,
    watch: Watch,
}

/// A request as it may go upstream.
struct Admitted {
    request: Request<Body>,
    call: Call,
    model: String,
    asks_for_stream: bool,
}

impl ModelRoute {
    pub fn new(provider: Provider, meter: Meter, give_up: CancellationToken) -> Self {
        let placeholder = format!("cloche-placeholder-{}", uuid::Uuid::new_v4().simple());
        let watch = Watch::new(give_up, provider.secrets.clone());
        Self { provider, placeholder, meter, watch }
    }

    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub fn traffic(&self) -> Traffic {
        self.watch.traffic()
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        gateway: &Gateway,
        events: &Events,
    ) -> Response<Body> {
        match self.admit(request, gateway, events).await {
            Ok(admitted) => self.forward(admitted, gateway).await,
            Err((status, why)) => error_response(status, &why),
        }
    }

    async fn admit(
        &self,
        request: Request<Incoming>,
        gateway: &Gateway,
        events: &Events,
    ) -> Result<Admitted, (StatusCode, String)> {
        let bad = |why: String| (StatusCode::BAD_REQUEST, why);
        let (mut head, content) = request.into_parts();
        let (call, uri) = (self.provider.route(&head.method, &head.uri))
            .ok_or((StatusCode::NOT_FOUND, "only requests to the model are served".into()))?;
        head.uri = uri;
        if !self.provider.swap_key(&mut head.headers, &self.placeholder) {
            return Err((StatusCode::UNAUTHORIZED, "that is not this step's key".into()));
        }
        let mut content = (Limited::new(content, LARGEST_REQUEST).collect().await)
            .map_err(|cause| (StatusCode::PAYLOAD_TOO_LARGE, cause.to_string()))?
            .to_bytes();
        let mut parsed = api::parse_body(&content).map_err(bad)?;
        if let Some(what) =
            api::remote_access(call, &parsed).filter(|_| !gateway.allows_web_tools())
        {
            let why = format!(
                "blocked {what}, by which the provider could reach other hosts; to allow it, add \
                 `*` to `sandbox.network_allow`"
            );
            gateway.warn_once(events, &format!("the gateway {why}"));
            return Err(bad(why));
        }
        if parsed["background"] == true {
            return Err(bad("an answer made in the background could not be metered".into()));
        }
        let model = text::one_line(parsed["model"].as_str().unwrap_or(""), LONGEST_MODEL_NAME);
        if call != Call::Count {
            self.meter.admit(&model).map_err(bad)?;
        }
        let asks_for_stream = parsed["stream"] == true;
        // Mistral always reports a stream's tokens; OpenAI does so only when asked.
        if (call, self.provider.vendor) == (Call::Answer(Api::Chat), Vendor::OpenAi)
            && asks_for_stream
            && parsed["stream_options"]["include_usage"] != true
        {
            let options = &mut parsed["stream_options"];
            if !options.is_object() {
                *options = json!({});
            }
            options["include_usage"] = true.into();
            content = parsed.to_string().into();
            head.headers.insert(CONTENT_LENGTH, content.len().into());
        }
        // Answers are read on their way back.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let request = Request::from_parts(head, body(content));
        Ok(Admitted { request, call, model, asks_for_stream })
    }

    async fn forward(&self, admitted: Admitted, gateway: &Gateway) -> Response<Body> {
        let Admitted { request, call, model, asks_for_stream } = admitted;
        let (dialer, target) = (&gateway.0.dialer, &self.provider.target);
        // Agents do without a token count, so its fate says nothing of the turn.
        let watch = (call != Call::Count).then(|| self.watch.asked());
        let fail = |fault| watch.as_ref().map(|watch| watch.ended(Err(fault)));
        let sending = async { dialer.send(target, &dialer.way_to(target).await?, request).await };
        let (mut head, answer) = match sending.await {
            Ok(response) => response.into_parts(),
            Err(cause) => {
                let detail = format!("{target}: {cause}");
                let response = error_response(StatusCode::BAD_GATEWAY, &detail);
                fail(Fault { kind: FaultKind::Unreachable, detail });
                return response;
            }
        };
        if head.status.is_success() {
            let Call::Answer(api) = call else { return Response::from_parts(head, answer.boxed()) };
            let kind = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
            let reading =
                Reading::new(api, kind.map_or(asks_for_stream, |it| it.contains("event-stream")));
            let watched = Watched { answer, reading, model, meter: self.meter.clone(), watch };
            return Response::from_parts(head, watched.boxed());
        }
        let complaint = Limited::new(answer, LARGEST_ERROR).collect().await.unwrap_or_default();
        let complaint = String::from_utf8_lossy(&complaint.to_bytes()).into_owned();
        // Some servers quote the key that they refuse.
        let complaint = self.provider.secrets.redact(&complaint).into_owned();
        fail(api::classify(head.status, &head.headers, &complaint));
        head.headers.remove(CONTENT_LENGTH);
        Response::from_parts(head, body(complaint))
    }
}
