//! The APIs that show and change ACLs, quotas and SCRAM credentials. Each needs a right on the cluster.

mod acls;
mod credentials;
mod quotas;

use super::call::{Call, CallError, Reply};
use super::refusal::{Refusal, require};
use crate::auth::{Access, AccessError, Auth, Operation, Pass, Resource};
use crate::cluster::catalog::access::AccessChange;
use crate::kafka::messages::Api;
use crate::kafka::wire::ErrorCode;

/// One client at the cluster's access.
#[derive(Clone, Copy)]
struct Desk<'a> {
    auth: &'a Auth,
    pass: &'a Pass,
}

pub async fn answer(auth: &Auth, pass: &Pass, call: Call) -> Result<Reply, CallError> {
    let desk = Desk { auth, pass };
    match call.api {
        Api::DescribeAcls => call.handle(|request| acls::describe(desk, request)),
        Api::CreateAcls => call.answer(|request| acls::create(desk, request)).await,
        Api::DeleteAcls => call.answer(|request| acls::delete(desk, request)).await,
        Api::DescribeClientQuotas => call.handle(|request| quotas::describe(desk, request)),
        Api::AlterClientQuotas => call.answer(|request| quotas::alter(desk, request)).await,
        Api::DescribeUserScramCredentials => call.handle(|request| credentials::describe(desk, request)),
        Api::AlterUserScramCredentials => call.answer(|request| credentials::alter(desk, request)).await,
        other => Err(CallError::UnknownApi(other.key())),
    }
}

impl Desk<'_> {
    fn require(self, operation: Operation) -> Result<(), Refusal> {
        require(self.pass, operation, Resource::Cluster)
    }

    /// Commits the items that pass together, if the request as a whole is `admitted`. The outcomes are in their order.
    async fn change<Item, Outcome>(
        self,
        admitted: Result<(), Refusal>,
        items: &[Item],
        dry_run: bool,
        plan: impl Fn(&Access, &Item) -> Result<(Vec<AccessChange>, Outcome), Refusal>,
    ) -> Vec<Result<Outcome, Refusal>> {
        let outcomes = match admitted {
            Ok(()) => self.auth.change_each(items, dry_run, plan).await.map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        outcomes.unwrap_or_else(|refusal| items.iter().map(|_| Err(refusal.clone())).collect())
    }
}

/// An outcome as a response has it: the code, the message, and the value or an empty one.
fn fields<T: Default>(outcome: Result<T, Refusal>) -> (ErrorCode, Option<String>, T) {
    match outcome {
        Ok(value) => (ErrorCode::NONE, None, value),
        Err(Refusal { code, message }) => (code, Some(message), T::default()),
    }
}

fn invalid(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(ErrorCode::INVALID_REQUEST, message)
}

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Refusal {
        match error {
            _ if error.is_unknown() => Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, error),
            _ if error.is_conflict() => Refusal::new(ErrorCode::POLICY_VIOLATION, error),
            _ => invalid(error),
        }
    }
}
