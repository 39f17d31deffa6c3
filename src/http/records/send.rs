//! The routes that take records: one, or a list.

use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::auth::{Grant, Operation, Pass, Resource};
use crate::browse::{Browser, Delivery, Draft, Receipt};
use crate::cluster::catalog::Pipeline;
use crate::cluster::{Metadata, unblock};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::follow::tokens;
use crate::http::intake::{Intake, IntakeError};
use crate::http::manners::Turns;
use crate::http::rights::{self, discreetly, discreetly_under, reads_sinks, require};
use crate::port::Share;

const DRAFTS_MAX: usize = 1000;
/// Of all the records of a request. So many take about as much memory as the largest body.
const HEADERS_MAX: usize = 50_000;
/// A shorter body is parsed sooner than it could be handed to another thread.
const INLINE_BYTES_MAX: usize = 64 << 10;

#[derive(Clone)]
pub struct Sending {
    pub browser: Browser,
    pub metadata: Metadata,
    pub intake: Intake,
    pub turns: Turns,
}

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
    State(sending): State<Sending>,
    (pass, grant): (Extension<Pass>, Option<Extension<Grant>>),
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ErrorBody> {
    let (check, grant) = (|| require(&pass, Operation::Write, &name), grant.as_deref());
    check()?;
    let (request, _room) = sending.receive(request).await?;
    let work = async {
        let (form, mut drafts) = read(request).await?;
        check()?;
        drafts.iter_mut().try_for_each(|draft| tokens::confine_draft(grant, draft))?;
        Ok(form.answer(sending.browser.send(&name, drafts).await.map_err(discreetly_under(&pass, grant))?))
    };
    sending.turns.run(work).await
}

/// A ticket tells where the sinks end, so only a user who may read them gets one.
pub async fn submit(
    State(sending): State<Sending>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ErrorBody> {
    let Sending { browser, metadata, turns, .. } = &sending;
    rights::catch_up(&pass, metadata).await;
    let writes_input = |it: &Pipeline| pass.allows(Operation::Write, Resource::Topic(it.spec.input.as_str()));
    let check = || {
        let catalog = metadata.catalog();
        rights::pipeline(&pass, &catalog, &name, "write on the input", writes_input).map(|found| found.cloned())
    };
    check()?;
    let (request, _room) = sending.receive(request).await?;
    let work = async {
        let (form, drafts) = read(request).await?;
        let delivery = match check()?.filter(|pipeline| !reads_sinks(&pass, pipeline)) {
            Some(pipeline) => browser.send(pipeline.spec.input.as_str(), drafts).await,
            None => browser.submit(&name, drafts).await,
        };
        Ok(form.answer(delivery.map_err(discreetly(&pass))?))
    };
    turns.run(work).await
}

impl Sending {
    /// The request with its body in memory. Check the rights before, so that a user without them takes no room, and
    /// after, since the body may be late.
    async fn receive(&self, request: Request) -> Result<(Request, Share), ErrorBody> {
        let (head, body) = request.into_parts();
        let (body, room) = self.intake.receive(&head, body).await.map_err(|error| match error {
            IntakeError::TooLarge(_) => too_large(format!("{error}, or use a Kafka client")),
            error => error.into(),
        })?;
        Ok((Request::from_parts(head, body.into()), room))
    }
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

async fn read(request: Request) -> Result<(Form, Vec<Draft>), ErrorBody> {
    let unreadable = |rejection: JsonRejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text());
    let Json(body) = Json::<Box<RawValue>>::from_request(request, &()).await.map_err(unreadable)?;
    if body.get().len() <= INLINE_BYTES_MAX { parse(&body) } else { unblock(move || parse(&body)).await }
}

/// A list is counted before it is built, as a record or a header takes far more memory than the shortest text.
fn parse(body: &RawValue) -> Result<(Form, Vec<Draft>), ErrorBody> {
    let Ok(count) = serde_json::from_str::<Vec<IgnoredAny>>(body.get()).map(|list| list.len()) else {
        return Ok((Form::One, vec![draft("the record", body)?]));
    };
    if count > DRAFTS_MAX {
        return Err(too_large(format!("the request has {count} records, and the limit is {DRAFTS_MAX}")));
    }
    let list = serde_json::from_str::<Vec<&RawValue>>(body.get());
    let (mut drafts, mut headers) = (Vec::with_capacity(count), 0);
    for (index, text) in list.map_err(|error| ErrorBody::new(ErrorKind::Invalid, error))?.into_iter().enumerate() {
        let draft = draft(&format!("record {index}"), text)?;
        headers += draft.headers().len();
        if headers > HEADERS_MAX {
            return Err(too_large(format!("the request has over {HEADERS_MAX} headers in all; send less at once")));
        }
        drafts.push(draft);
    }
    Ok((Form::List, drafts))
}

fn draft(place: &str, text: &RawValue) -> Result<Draft, ErrorBody> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text.get())).map_err(|error| {
        let kind = if Draft::is_over_limit(error.inner()) { ErrorKind::TooLarge } else { ErrorKind::Invalid };
        ErrorBody::new(kind, format!("{place}: {error}"))
    })
}

fn too_large(advice: String) -> ErrorBody {
    ErrorBody::new(ErrorKind::TooLarge, advice)
}
