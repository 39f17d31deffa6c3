//! OpenAI's routes. They only translate: [`Calls`] checks the rights and the quotas, and gets the answers.

mod chunks;
mod completion;
mod headers;
mod lists;
mod models;
mod order;
mod outlet;
mod refusal;
#[cfg(test)]
mod tests;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};

use self::chunks::Chunks;
pub use self::order::Endpoint;
use self::order::{Delivery, Order};
use self::refusal::Refusal;
pub use self::refusal::{misdirected, recast};
use super::intake::{Intake, Limits};
use super::rights;
use crate::auth::{Operation, Pass, ResourceKind};
use crate::calls::{Ask, Call, CallError, Calls, Event, Input, Reply, convert};
use crate::cluster::now_ms;

/// The official clients show it with each answer and each error.
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Of a usual answer. Larger ones are sent in pieces of this size.
const SMALL_BYTES_MAX: usize = 64 << 10;

/// What every object and chunk of one answer says first.
struct Heading {
    endpoint: Endpoint,
    /// That of the first result.
    id: String,
    created: i64,
    model: String,
}

/// Whether the path is OpenAI's, be it served or not.
pub fn owns(path: &str) -> bool {
    path == "/v1" || path.starts_with("/v1/") && path != "/v1/feedback"
}

/// Whether it is one of the [`routes`].
pub fn serves(method: &str, path: &str) -> bool {
    match method {
        "GET" => path == "/v1/models" || path.starts_with("/v1/models/"),
        "POST" => Endpoint::ALL.iter().any(|endpoint| endpoint.path() == path),
        _ => false,
    }
}

pub fn routes(calls: Calls) -> Router {
    let intake = Intake::new(Limits::USUAL);
    let listing = Router::new().route("/v1/models", get(models::list)).route("/v1/models/{*id}", get(models::show));
    let asking = |router: Router, endpoint: Endpoint| {
        router.route(endpoint.path(), post(answer).with_state((endpoint, calls.clone(), intake.clone())))
    };
    Endpoint::ALL.into_iter().fold(listing.with_state(calls.clone()), asking)
}

async fn answer(
    State((endpoint, calls, intake)): State<(Endpoint, Calls, Intake)>,
    Extension(pass): Extension<Pass>,
    request: Request,
) -> Result<Response, Refusal> {
    // Before the body, so that such a user takes no room.
    if !pass.allows_some(Operation::Write, ResourceKind::Topic) {
        return Err(rights::denial("the right write on a pipeline's input or on a model").into());
    }
    let (head, body) = request.into_parts();
    let (body, room) = intake.receive(&head, body).await?;
    let (key, headers) = headers::of_records(&head.headers)?;
    // The room goes with the work, which outlasts a client that leaves.
    let (order, room) = convert(body.len(), move || (Order::parse(endpoint, &body), room)).await;
    let Order { target, records, delivery, encoding } = order?;

    let streams = delivery != Delivery::Whole && records.len() == 1;
    let inputs = records.into_iter().map(Input::Body).collect();
    let ask = Ask { target: target.clone(), task: Some(endpoint.task()), inputs, key, headers, streams };
    let mut call = calls.begin(&pass, ask).await?;
    drop(room);

    let id = call.ids().first().cloned().unwrap_or_default();
    let id_header = HeaderValue::from_str(&id).ok();
    let heading = Heading { endpoint, id, created: now_ms() / 1000, model: target };
    let mut response = match delivery {
        Delivery::Chunks { has_usage } => outlet::events(call, Chunks::new(heading, has_usage)).await?,
        Delivery::Whole => {
            let replies = replies(&mut call).await?;
            let json = convert(Reply::bytes(&replies), move || match endpoint {
                Endpoint::Chat | Endpoint::Completions => completion::whole(&heading, &replies),
                Endpoint::Embeddings => lists::embeddings(&heading, &replies, encoding),
                Endpoint::Classify => lists::labels(&heading, &replies),
            });
            outlet::json(json.await?, call)
        }
    };
    response.headers_mut().extend(id_header.map(|id| (REQUEST_ID, id)));
    Ok(response)
}

async fn replies(call: &mut Call) -> Result<Vec<Reply>, CallError> {
    loop {
        if let Event::Done(replies) = call.next().await? {
            return Ok(replies);
        }
    }
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is a string")
}
