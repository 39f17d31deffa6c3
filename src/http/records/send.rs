//! The routes that take records: one, or a list.

use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::auth::{Grant, Operation, Pass, Resource};
use crate::browse::{Browser, Delivery, Draft, Receipt};
use crate::cluster::catalog::Pipeline;
use crate::cluster::{Metadata, unblock};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::follow::tokens;
use crate::http::rights::{self, discreetly, reads_sinks, require};

/// Of a request that sends records.
pub const DRAFT_BYTES_MAX: usize = 8 << 20;
const DRAFTS_MAX: usize = 1000;
/// A shorter body is parsed sooner than it could be handed to another thread.
const INLINE_BYTES_MAX: usize = 64 << 10;

/// A request's answer has the same.
#[derive(Clone, Copy)]
enum Form {
    One,
    List,
}

#[derive(Serialize)]
struct PartlySent {
    #[serde(flatten)]
    error: ErrorBody,
    receipts: Vec<Option<Receipt>>,
}

pub async fn send(
    State(browser): State<Browser>,
    (pass, grant): (Extension<Pass>, Option<Extension<Grant>>),
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ErrorBody> {
    let (form, mut drafts, ()) = receive(request, || require(&pass, Operation::Write, &name)).await?;
    drafts.iter_mut().try_for_each(|draft| tokens::confine(grant.as_deref(), &mut draft.key))?;
    Ok(form.answer(browser.send(&name, drafts).await.map_err(discreetly(&pass))?))
}

/// A ticket tells where the sinks end, so only a user who may read them gets one.
pub async fn submit(
    State((browser, metadata)): State<(Browser, Metadata)>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ErrorBody> {
    rights::catch_up(&pass, &metadata).await;
    let writes_input = |it: &Pipeline| pass.allows(Operation::Write, Resource::Topic(it.spec.input.as_str()));
    let check = || {
        let catalog = metadata.catalog();
        rights::pipeline(&pass, &catalog, &name, "write on the input", writes_input).map(|found| found.cloned())
    };
    let (form, drafts, pipeline) = receive(request, check).await?;
    let delivery = match pipeline.filter(|pipeline| !reads_sinks(&pass, pipeline)) {
        Some(pipeline) => browser.send(pipeline.spec.input.as_str(), drafts).await,
        None => browser.submit(&name, drafts).await,
    };
    Ok(form.answer(delivery.map_err(discreetly(&pass))?))
}

impl Form {
    fn answer(self, Delivery { mut receipts, failure }: Delivery) -> Response {
        match (self, failure.map(ErrorBody::from)) {
            (Form::One, None) => Json(receipts.pop()).into_response(),
            (Form::List, None) => Json(receipts).into_response(),
            (Form::One, Some(error)) => error.into_response(),
            (Form::List, Some(error)) => (error.kind().status(), Json(PartlySent { error, receipts })).into_response(),
        }
    }
}

/// The rights are checked before the body, so that a user without them holds no turn, and after, since it may be late.
async fn receive<T>(
    request: Request,
    check: impl Fn() -> Result<T, ErrorBody>,
) -> Result<(Form, Vec<Draft>, T), ErrorBody> {
    check()?;
    let Json(body) = Json::<Box<RawValue>>::from_request(request, &()).await.map_err(unreadable)?;
    let is_short = body.get().len() <= INLINE_BYTES_MAX;
    let (form, drafts) = if is_short { parse(&body) } else { unblock(move || parse(&body)).await }?;
    Ok((form, drafts, check()?))
}

/// A list is counted before its records are built, as each takes far more memory than the shortest text.
fn parse(body: &RawValue) -> Result<(Form, Vec<Draft>), ErrorBody> {
    let draft = |place: String, text: &RawValue| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text.get()))
            .map_err(|error| ErrorBody::new(ErrorKind::Invalid, format!("{place}: {error}")))
    };
    let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(body.get()) else {
        return Ok((Form::One, vec![draft("the record".to_owned(), body)?]));
    };
    if list.len() > DRAFTS_MAX {
        let advice = format!("the request has {} records, and the limit is {DRAFTS_MAX}", list.len());
        return Err(ErrorBody::new(ErrorKind::TooLarge, advice));
    }
    let drafts = list.into_iter().enumerate().map(|(index, text)| draft(format!("record {index}"), text));
    Ok((Form::List, drafts.collect::<Result<_, _>>()?))
}

fn unreadable(rejection: JsonRejection) -> ErrorBody {
    if rejection.status() != StatusCode::PAYLOAD_TOO_LARGE {
        return ErrorBody::new(ErrorKind::Invalid, rejection.body_text());
    }
    let advice = format!("the request is over {} MiB; send less at once, or use a Kafka client", DRAFT_BYTES_MAX >> 20);
    ErrorBody::new(ErrorKind::TooLarge, advice)
}
