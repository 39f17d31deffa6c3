//! A subject has the rights of its topic, a schema those of its subjects, and the registry's settings the cluster's.

use super::refusal::{Code, Refusal};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::schemas::{SchemaId, Schemas, Subject};
use crate::http::rights::denial;

pub fn sees(pass: &Pass, subject: &Subject) -> bool {
    pass.allows(Operation::Describe, Resource::Topic(subject.topic()))
}

/// A deleted version counts, since its records still have to be read.
pub fn sees_schema(pass: &Pass, schemas: &Schemas, id: SchemaId) -> bool {
    pass.is_admin() || schemas.registrations().any(|(subject, _, it)| it.id == id && sees(pass, subject))
}

/// It says the same whether or not the subject exists. `None` stands for the whole registry.
pub fn require(pass: &Pass, operation: Operation, subject: Option<&Subject>) -> Result<(), Refusal> {
    let topic = subject.map(Subject::topic);
    if pass.allows(operation, topic.map_or(Resource::Cluster, Resource::Topic)) {
        return Ok(());
    }
    let resource = topic.map_or("the cluster".to_owned(), |topic| format!("topic {topic:?}"));
    Err(denied(&format!("the right {operation} on {resource}")))
}

pub fn denied(need: &str) -> Refusal {
    Refusal::new(Code::DENIED, denial(need))
}
