//! Serves the console, whose files are in `console/` and are built into the binary.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::error::{ErrorBody, ErrorKind};
use super::observer::Observer;
use crate::auth::Pass;

/// Even if a record did get into the page as markup, it could neither run nor load anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const PAGE: &str = include_str!("../../console/index.html");

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "css/blocks.css",
    "css/chart.css",
    "css/context.css",
    "css/controls.css",
    "css/flow.css",
    "css/learning.css",
    "css/records.css",
    "css/send.css",
    "css/shell.css",
    "css/tables.css",
    "css/theme.css",
    "css/ways.css",
    "js/api/client.js",
    "js/context/inquiry.js",
    "js/context/search.js",
    "js/context/sources.js",
    "js/context/used.js",
    "js/dom/render.js",
    "js/dom/sketch.js",
    "js/learning/comparison.js",
    "js/learning/experiment.js",
    "js/learning/feedback.js",
    "js/learning/rating.js",
    "js/learning/reruns.js",
    "js/learning/runs.js",
    "js/learning/versions.js",
    "js/main.js",
    "js/parts/aides.js",
    "js/parts/answer.js",
    "js/parts/blocks.js",
    "js/parts/cause.js",
    "js/parts/chart.js",
    "js/parts/dead-letter-list.js",
    "js/parts/doors.js",
    "js/parts/event-list.js",
    "js/parts/flow-layout.js",
    "js/parts/flow.js",
    "js/parts/gauges.js",
    "js/parts/holdup.js",
    "js/parts/icons.js",
    "js/parts/orders.js",
    "js/parts/record-list.js",
    "js/parts/send-form.js",
    "js/parts/service.js",
    "js/parts/table.js",
    "js/parts/trial.js",
    "js/parts/value.js",
    "js/route.js",
    "js/shell/frame.js",
    "js/shell/keys.js",
    "js/shell/sections.js",
    "js/shell/theme.js",
    "js/state/feed.js",
    "js/state/history.js",
    "js/state/latest.js",
    "js/state/pace.js",
    "js/state/poll.js",
    "js/state/watch.js",
    "js/state/wiring.js",
    "js/text/bytes.js",
    "js/text/format.js",
    "js/text/json.js",
    "js/text/visible.js",
    "js/views/dead-letters.js",
    "js/views/events.js",
    "js/views/groups.js",
    "js/views/indexes.js",
    "js/views/learning.js",
    "js/views/mirrors.js",
    "js/views/models.js",
    "js/views/nodes.js",
    "js/views/overview.js",
    "js/views/pipeline.js",
    "js/views/pipelines.js",
    "js/views/report.js",
    "js/views/schemas.js",
    "js/views/tables.js",
    "js/views/topic.js",
    "js/views/topics.js",
    "js/views/transactions.js",
    "js/views/users.js",
    "mark.svg",
];

pub fn routes(observer: Arc<Observer>) -> Router {
    Router::new().route("/", get(page)).route("/console/{*path}", get(file)).with_state(observer)
}

/// Whoever runs no scripts still gets the status: alone if they ask for text, and otherwise within the page.
async fn page(State(observer): State<Arc<Observer>>, pass: Extension<Pass>, request: HeaderMap) -> impl IntoResponse {
    let status = observer.status().await.screened(&pass).to_string();
    let accepts = |media_type| mentions(&request, header::ACCEPT, media_type);
    let response = if accepts("text/plain") && !accepts("text/html") {
        respond(&request, "text/plain; charset=utf-8", status)
    } else {
        respond(&request, "text/html; charset=utf-8", page_with(&status))
    };
    ([(header::VARY, "accept")], response)
}

fn page_with(status: &str) -> String {
    PAGE.replace("{status}", &status.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

async fn file(Path(path): Path<String>, request: HeaderMap) -> Result<Response, ErrorBody> {
    let unknown = || ErrorBody::new(ErrorKind::NotFound, format!("the console has no file {path:?}"));
    let &(_, text) = FILES.iter().find(|(name, _)| *name == path).ok_or_else(unknown)?;
    let media_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(respond(&request, media_type, text))
}

/// Browsers ask each time whether their copy is current, so an upgrade never leaves them with a mix of versions.
fn respond(request: &HeaderMap, media_type: &str, body: impl AsRef<[u8]> + IntoResponse) -> Response {
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(&body)[..12]));
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, &tag),
        (header::CACHE_CONTROL, "private, no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    if mentions(request, header::IF_NONE_MATCH, &tag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, body).into_response()
    }
}

fn mentions(request: &HeaderMap, name: HeaderName, text: &str) -> bool {
    request.get_all(name).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_in_the_page_stays_text() {
        let page = page_with("model m: no </noscript><script>&amp;");
        assert!(page.contains("<noscript><pre>model m: no &lt;/noscript&gt;&lt;script&gt;&amp;amp;</pre></noscript>"));
    }
}
