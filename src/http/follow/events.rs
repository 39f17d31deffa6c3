//! Carries a feed as server-sent events. Each event's id is its cursor, which an EventSource brings back by itself.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{ACCEPT, CONNECTION, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use super::ending::Ending;
use super::feed::{Feed, Message, Piece};
use super::seats::Seat;
use crate::browse::Berth;
use crate::http::error::ErrorBody;

const MEDIA_TYPE: &str = "text/event-stream";
/// How long an EventSource waits before it comes back, in milliseconds.
const PREAMBLE: &str = "retry: 1000\n\n";
const REFUSAL_BYTES_MAX: usize = 64 << 10;

/// It keeps a large record's room until the connection has written it.
struct Encoded {
    text: String,
    _berth: Option<Berth>,
}

pub fn respond(feed: Feed, seat: Seat) -> Response {
    let (sender, mut pieces) = mpsc::channel(1);
    tokio::spawn(async move {
        let ending = feed.run(&seat, &sender).await;
        let farewell = async {
            // It fails only if the client has left.
            let _ = sender.send(Piece::of(ending.message())).await;
            drop(sender);
            seat.link.closed.cancelled().await;
        };
        seat.part(&ending, farewell).await;
        seat.link.closed.cancel();
    });
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context)).map(encode);
    let body = stream::iter([Bytes::from_static(PREAMBLE.as_bytes())]).chain(pieces).map(Ok::<_, Infallible>);
    let headers = [(CONTENT_TYPE, MEDIA_TYPE), (CONNECTION, "close")];
    // Or nginx holds events back.
    (headers, [("x-accel-buffering", "no")], Body::from_stream(body)).into_response()
}

/// An EventSource gives up for good at any status but 200. So a refusal that may pass is sent to it as a stream that
/// ends at once.
pub async fn invite_back(request: Request, next: Next) -> Response {
    let is_event_source =
        request.uri().path().ends_with("/follow") && request.headers().get(ACCEPT).is_some_and(|it| it == MEDIA_TYPE);
    let response = next.run(request).await;
    let may_pass = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    if !(is_event_source && may_pass) {
        return response;
    }
    let body = to_bytes(response.into_body(), REFUSAL_BYTES_MAX).await.unwrap_or_default();
    let reason = serde_json::from_slice::<ErrorBody>(&body).map(|error| error.to_string()).unwrap_or_default();
    let events = [PREAMBLE.as_bytes(), &encode(Piece::of(Ending::Busy(reason).message()))].concat();
    ([(CONTENT_TYPE, MEDIA_TYPE)], events).into_response()
}

/// A record is an event without a name, so that `onmessage` gets the records and nothing else.
fn encode(piece: Piece) -> Bytes {
    let mut text = String::with_capacity(piece.size_bytes() + 128);
    for Message { kind, cursor, json } in &piece.messages {
        let name = Some(*kind).filter(|&kind| kind != "record");
        for (field, value) in [("event: ", name), ("id: ", cursor.as_deref()), ("data: ", Some(json.as_str()))] {
            text.extend(value.into_iter().flat_map(|value| [field, value, "\n"]));
        }
        text.push('\n');
    }
    Bytes::from_owner(Encoded { text, _berth: piece.berth })
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
