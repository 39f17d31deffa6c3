//! What a server's errors mean for a request.

use std::io::ErrorKind;

use serde::Deserialize;
use ureq::http::StatusCode;
use ureq::{Error, Timeout};

use crate::models::answer::Fault;

/// No status says that a request is too long, so each server has its own words. They are looked for in lower case.
const TOO_LONG: [&str; 8] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "maximum model length",
    "too many tokens",
    "is too long",
    "too large to process",
];

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Complaint {
    Text(String),
    Message { message: String },
    Error { error: Box<Complaint> },
    Detail { detail: String },
}

impl Complaint {
    fn into_text(self) -> String {
        match self {
            Complaint::Text(text) | Complaint::Message { message: text } | Complaint::Detail { detail: text } => text,
            Complaint::Error { error } => error.into_text(),
        }
    }
}

/// For a status that neither is a success nor is waited out.
pub fn of_status(status: StatusCode, body: &[u8]) -> Fault {
    let whole = String::from_utf8_lossy(body);
    let text = serde_json::from_slice(body).map_or_else(|_| whole.to_string(), Complaint::into_text);
    let cause = format!("the server answered {status}: {}", text.trim()).trim_end_matches([':', ' ']).to_owned();
    match status.as_u16() {
        // These are about the key, the address or the moment, unless a probe gets through.
        401 | 403 | 404 | 407 | 408 | 409 => Fault::Failed(cause),
        413 | 429 => Fault::TooLong(cause),
        400..=500 if says_too_long(&whole) => Fault::TooLong(cause),
        400..500 => Fault::Refused(cause),
        _ => Fault::Failed(cause),
    }
}

/// For an error that comes after a status of 200.
pub fn in_answer(complaint: Complaint) -> Fault {
    let cause = format!("the server broke off its answer: {}", complaint.into_text());
    if says_too_long(&cause) { Fault::TooLong(cause) } else { Fault::Failed(cause) }
}

pub fn of_transport(error: Error) -> Fault {
    use ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable};
    let never_arrived = match &error {
        Error::HostNotFound | Error::ConnectionFailed | Error::Timeout(Timeout::Resolve | Timeout::Connect) => true,
        Error::Timeout(_) => return Fault::Failed("the server did not finish within the model's timeout".to_owned()),
        Error::Io(error) => [AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable]
            .contains(&error.kind()),
        _ => false,
    };
    match never_arrived {
        true => Fault::Unreachable(format!("the server cannot be reached: {error}")),
        false => Fault::Failed(format!("the connection to the server failed: {error}")),
    }
}

/// Whether a request alone is over the server's rate limit, so that no pause would help it.
pub fn outgrows_quota(body: &[u8]) -> bool {
    String::from_utf8_lossy(body).to_lowercase().contains("request too large")
}

fn says_too_long(text: &str) -> bool {
    let text = text.to_lowercase();
    TOO_LONG.iter().any(|words| text.contains(words))
}
