//! A refusal as Confluent's clients read it: `{"error_code", "message"}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::cluster::MetadataError;
use crate::registry::RegistryError;

/// A message may quote what the client sent.
const MESSAGE_BYTES_MAX: usize = 8 << 10;

#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    error_code: Code,
    message: String,
}

/// An HTTP status, or one with two more digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Code(u16);

impl Code {
    pub const BAD_REQUEST: Code = Code(400);
    pub const DENIED: Code = Code(40301);
    pub const NO_SUBJECT: Code = Code(40401);
    pub const NO_SCHEMA: Code = Code(40403);
    pub const NO_OWN_CONFIG: Code = Code(40408);
    pub const NO_OWN_MODE: Code = Code(40409);
    pub const SLOW_BODY: Code = Code(408);
    pub const LARGE_BODY: Code = Code(413);
    pub const MEDIA_TYPE: Code = Code(415);
    pub const INVALID_SCHEMA: Code = Code(42201);
    pub const INVALID_VERSION: Code = Code(42202);
    pub const INVALID_LEVEL: Code = Code(42203);
    pub const INVALID_MODE: Code = Code(42204);
    pub const NOT_PERMITTED: Code = Code(42205);
    pub const INVALID_SUBJECT: Code = Code(42208);
    pub const BUSY: Code = Code(42901);
    pub const UNAVAILABLE: Code = Code(50301);

    /// For a refusal that is not the registry's own.
    pub fn of(status: StatusCode) -> Code {
        match status.as_u16() {
            status @ (401 | 403 | 429 | 500 | 503) => Code(status * 100 + 1),
            status => Code(status),
        }
    }

    fn status(self) -> StatusCode {
        StatusCode::from_u16(if self.0 < 1000 { self.0 } else { self.0 / 100 }).expect("a code begins with a status")
    }
}

impl Refusal {
    pub fn new(error_code: Code, message: impl ToString) -> Refusal {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        Refusal { error_code, message }
    }

    pub fn unsupported(what: &str) -> Refusal {
        Refusal::new(Code::NOT_PERMITTED, format!("this registry does not support {what}"))
    }
}

impl From<RegistryError> for Refusal {
    fn from(error: RegistryError) -> Refusal {
        let code = match &error {
            RegistryError::NoSubject(_) => Code::NO_SUBJECT,
            RegistryError::NoVersion(..) => Code(40402),
            RegistryError::NotRegistered(_) => Code::NO_SCHEMA,
            RegistryError::SubjectDeleted(_) => Code(40404),
            RegistryError::SubjectNotDeleted(_) => Code(40405),
            RegistryError::VersionDeleted(..) => Code(40406),
            RegistryError::VersionNotDeleted(..) => Code(40407),
            RegistryError::Incompatible { .. } => Code(40901),
            RegistryError::Invalid(..) | RegistryError::Reference(_) | RegistryError::NotNext(..) => {
                Code::INVALID_SCHEMA
            }
            RegistryError::NotPermitted(_) => Code::NOT_PERMITTED,
            RegistryError::Referenced { .. } => Code(42206),
            RegistryError::TooLarge(_) => Code(42209),
            RegistryError::Busy => Code::BUSY,
            RegistryError::Metadata(MetadataError::NoMajority | MetadataError::Unavailable(_)) => Code::UNAVAILABLE,
            RegistryError::Metadata(_) => Code(50001),
        };
        Refusal::new(code, error)
    }
}

impl IntoResponse for Refusal {
    /// It leaves itself in the response, by which that is known to be in shape.
    fn into_response(self) -> Response {
        let mut response = (self.error_code.status(), Json(&self)).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
