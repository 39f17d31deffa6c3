//! The body of every failed API call: `{"error": {"type", "message"}}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use crate::auth::{AccessError, ChangeError, LoginError, SignInError};
use crate::browse::BrowseError;
use crate::cluster::MetadataError;
use crate::cluster::catalog::CatalogError;
use crate::pipeline::DeployError;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{}", error.message)]
pub struct ErrorBody {
    error: Detail,
}

#[derive(Debug, Serialize, Deserialize)]
struct Detail {
    #[serde(rename = "type")]
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request, or the manifest in it, is wrong.
    Invalid,
    /// The credentials are missing or wrong.
    Unauthenticated,
    /// The user lacks the right.
    Denied,
    /// It seems to come from another site's page.
    Forbidden,
    NotFound,
    /// The path has no route with this method.
    Method,
    Conflict,
    TooLarge,
    /// The node has too many such requests under way.
    Busy,
    /// A model could not be fetched or loaded.
    Model,
    /// Too many nodes are out of reach to decide anything. The same request may succeed later.
    NoMajority,
    /// A partition has no leader that answers. The same request may succeed later.
    Unavailable,
    Internal,
}

impl ErrorKind {
    /// Whether the same request may succeed later.
    pub fn may_pass(self) -> bool {
        matches!(self, ErrorKind::Busy | ErrorKind::NoMajority | ErrorKind::Unavailable)
    }
}

impl ErrorBody {
    pub fn new(kind: ErrorKind, message: impl ToString) -> ErrorBody {
        ErrorBody { error: Detail { kind, message: message.to_string() } }
    }

    pub fn kind(&self) -> ErrorKind {
        self.error.kind
    }
}

impl From<CatalogError> for ErrorBody {
    fn from(error: CatalogError) -> ErrorBody {
        let kind = match error {
            CatalogError::Manifest(_) => ErrorKind::Invalid,
            CatalogError::Unknown { .. } | CatalogError::UnknownNode(_) => ErrorKind::NotFound,
            _ => ErrorKind::Conflict,
        };
        ErrorBody::new(kind, error)
    }
}

impl From<MetadataError> for ErrorBody {
    fn from(error: MetadataError) -> ErrorBody {
        match error {
            MetadataError::Refused(error) => error.into(),
            MetadataError::NoMajority => ErrorBody::new(ErrorKind::NoMajority, error),
            _ => ErrorBody::new(ErrorKind::Internal, error),
        }
    }
}

impl From<AccessError> for ErrorBody {
    fn from(error: AccessError) -> ErrorBody {
        let kind = match &error {
            error if error.is_unknown() => ErrorKind::NotFound,
            error if error.is_conflict() => ErrorKind::Conflict,
            _ => ErrorKind::Invalid,
        };
        ErrorBody::new(kind, error)
    }
}

impl From<ChangeError> for ErrorBody {
    fn from(error: ChangeError) -> ErrorBody {
        match error {
            ChangeError::Refused(error) => error.into(),
            ChangeError::Metadata(error) => error.into(),
        }
    }
}

impl From<SignInError> for ErrorBody {
    fn from(error: SignInError) -> ErrorBody {
        let kind = match error {
            SignInError::Metadata(error) => return error.into(),
            SignInError::Stranded => ErrorKind::NoMajority,
            SignInError::Login(LoginError::Busy) => ErrorKind::Busy,
            _ => ErrorKind::Unauthenticated,
        };
        ErrorBody::new(kind, error)
    }
}

impl From<DeployError> for ErrorBody {
    fn from(error: DeployError) -> ErrorBody {
        match error {
            DeployError::Refused(error) => error.into(),
            DeployError::Metadata(error) => error.into(),
            DeployError::Model { .. } => ErrorBody::new(ErrorKind::Model, error),
            DeployError::NotInForce(_) => ErrorBody::new(ErrorKind::Internal, error),
        }
    }
}

impl From<BrowseError> for ErrorBody {
    fn from(error: BrowseError) -> ErrorBody {
        let kind = match error {
            BrowseError::Catalog(error) => return error.into(),
            BrowseError::Metadata(error) => return error.into(),
            BrowseError::NoPartition { .. } | BrowseError::NoRecord { .. } | BrowseError::HeldBack { .. } => {
                ErrorKind::NotFound
            }
            BrowseError::NarrowCursor(_) => ErrorKind::Invalid,
            BrowseError::TooLarge { .. } => ErrorKind::TooLarge,
            BrowseError::Offline(_) | BrowseError::InDoubt(_) => ErrorKind::Unavailable,
            BrowseError::ForeignCursor(_) | BrowseError::ForeignTicket(_) | BrowseError::Refused(_) => {
                ErrorKind::Conflict
            }
            BrowseError::Damaged(_) => ErrorKind::Internal,
        };
        ErrorBody::new(kind, error)
    }
}

impl ErrorKind {
    pub(super) fn status(self) -> StatusCode {
        match self {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Denied | ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Method => StatusCode::METHOD_NOT_ALLOWED,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Model => StatusCode::FAILED_DEPENDENCY,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::NoMajority | ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for ErrorBody {
    fn into_response(self) -> Response {
        (self.kind().status(), Json(self)).into_response()
    }
}
