//! Why the registry refuses a request.

use uuid::Uuid;

use super::Pick;
use crate::cluster::MetadataError;
use crate::cluster::catalog::schemas::{Compatibility, SchemaId, SchemaKind, Subject, VersionNumber};
use crate::record::schemas::{REFERENCES_MAX, SchemaError, TEXT_BYTES_MAX};

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("no subject {0:?}")]
    NoSubject(Subject),
    #[error("subject {0:?} has no version {1}")]
    NoVersion(Subject, Pick),
    #[error("subject {0:?} has no such schema")]
    NotRegistered(Subject),
    #[error("subject {0:?} is deleted already; add permanent=true to remove it for good")]
    SubjectDeleted(Subject),
    #[error("subject {0:?} has to be deleted without permanent=true first")]
    SubjectNotDeleted(Subject),
    #[error("version {1} of subject {0:?} is deleted already; add permanent=true to remove it for good")]
    VersionDeleted(Subject, VersionNumber),
    #[error("version {1} of subject {0:?} has to be deleted without permanent=true first")]
    VersionNotDeleted(Subject, VersionNumber),
    #[error(
        "schema {referrer} refers to version {version} of subject {subject:?}; delete that schema's versions first"
    )]
    Referenced { subject: Subject, version: VersionNumber, referrer: SchemaId },
    #[error("the schema is incompatible with an earlier one of subject {subject:?}, whose level is {level}: {reasons}")]
    Incompatible { subject: Subject, level: Compatibility, reasons: String },
    #[error("the schema is not valid for the schemaType {0}: {1}")]
    Invalid(SchemaKind, SchemaError),
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    #[error("the schema has {0} bytes, and the limit is {TEXT_BYTES_MAX}")]
    TooLarge(usize),
    #[error("the next version of subject {0:?} is {1}; another can only be given in the mode IMPORT")]
    NotNext(Subject, VersionNumber),
    #[error(transparent)]
    NotPermitted(#[from] Prohibition),
    #[error("the node has too many schemas to check or to store; try again, or ask another node")]
    Busy,
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

#[derive(Debug, thiserror::Error)]
pub enum ReferenceError {
    #[error("a schema has at most {REFERENCES_MAX} references")]
    TooMany,
    #[error("a reference's name has 1 to {} bytes", Subject::BYTES_MAX)]
    Name,
    #[error("two references have the name {0:?}")]
    Twice(String),
    #[error("the schema refers to version {1} of subject {0:?}, which does not exist or is deleted")]
    Missing(Subject, Pick),
    #[error("the schema refers to subject {0:?}, where it finds a schema of another type, {1}")]
    Foreign(Subject, SchemaKind),
}

/// What the registry's state rules out.
#[derive(Debug, thiserror::Error)]
pub enum Prohibition {
    #[error("the mode is READONLY; PUT another under /mode first")]
    ReadOnly,
    #[error("an id or a guid can only be given in the mode IMPORT")]
    NotImporting,
    #[error("the mode is IMPORT, so a new schema has to come with its id")]
    Importing,
    #[error("there are schemas already, whose ids may clash with those that are imported; add force=true")]
    NotEmpty,
    #[error("the id {0} is, or has been, another schema's")]
    IdTaken(SchemaId),
    #[error("the guid {0} is another schema's, or this id has another guid")]
    GuidTaken(Uuid),
    #[error("version {1} of subject {0:?} is another schema")]
    VersionTaken(Subject, VersionNumber),
    #[error("the registry is at its limit of {limit} {what}; a permanent delete makes room")]
    Full { limit: usize, what: &'static str },
    #[error("the highest {0} has been given out")]
    UsedUp(&'static str),
}
