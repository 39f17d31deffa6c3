//! Where spans go, and the requests that take them there.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use ureq::Agent;
use ureq::http::Uri;

const TRACES_PATH: &str = "/v1/traces";
const ANSWER_BYTES_MAX: u64 = 64 << 10;

/// The address of an OTLP collector's route for traces.
#[derive(Clone, Debug, PartialEq)]
pub struct CollectorUrl(pub(super) String);

impl FromStr for CollectorUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<CollectorUrl, String> {
        let complete = |uri: Uri| {
            let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
            let authority = uri.authority().filter(|authority| !authority.host().is_empty())?;
            let base = uri.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            Some(CollectorUrl(format!("{scheme}://{authority}{base}{TRACES_PATH}{query}")))
        };
        let url = text.parse().ok().and_then(complete);
        url.ok_or_else(|| "expected the URL of a collector's HTTP port, like \"http://127.0.0.1:4318\"".to_owned())
    }
}

/// It blocks, which suits the batch processor: that has a thread of its own.
#[derive(Debug)]
pub(super) struct Client {
    agent: Agent,
    failing: AtomicBool,
}

impl Client {
    pub fn new(timeout: Duration) -> Client {
        // The headers may hold a key, which no other host is to see.
        let config = crate::https::agent_config().timeout_global(Some(timeout)).max_redirects(0);
        Client { agent: config.build().new_agent(), failing: AtomicBool::new(false) }
    }

    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ureq::Error> {
        let (head, body) = request.into_parts();
        let (head, answer) = self.agent.run(Request::from_parts(head, &body[..]))?.into_parts();
        let answer = answer.into_with_config().limit(ANSWER_BYTES_MAX).read_to_vec()?;
        Ok(Response::from_parts(head, answer.into()))
    }

    /// Logs the start and the end of an outage, not each request in it.
    fn note(&self, problem: Option<String>) {
        match (self.failing.swap(problem.is_some(), Ordering::Relaxed), problem) {
            (false, Some(problem)) => tracing::warn!("the collector that --otlp names takes no spans: {problem}"),
            (true, None) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.send(request);
        self.note(match response.as_ref().map(Response::status) {
            Ok(status) => (!status.is_success()).then(|| format!("it answers {status}")),
            Err(error) => Some(error.to_string()),
        });
        Ok(response?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_gets_the_path_for_traces_once() {
        for (given, url) in [
            ("http://box:4318", "http://box:4318/v1/traces"),
            ("http://[::1]:4318/", "http://[::1]:4318/v1/traces"),
            ("https://box/otlp?tenant=a", "https://box/otlp/v1/traces?tenant=a"),
            ("https://box/otlp/v1/traces", "https://box/otlp/v1/traces"),
        ] {
            assert_eq!(given.parse(), Ok(CollectorUrl(url.to_owned())));
        }
        for wrong in ["", "box:4318", "grpc://box:4317", "http://", "http://:4318", "/v1/traces", "http://a b"] {
            assert!(wrong.parse::<CollectorUrl>().is_err(), "{wrong}");
        }
    }
}
