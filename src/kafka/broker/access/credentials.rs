//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, HashMap};

use super::{Desk, fields};
use crate::auth::{Access, Operation, ScramHash, UserName, credential_from_salted};
use crate::cluster::catalog::access::{AccessChange, Credential};
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

/// All that a request asks for one user, which happens together or not at all.
struct Alteration<'a> {
    name: &'a str,
    /// Each mechanism's code, with `None` to delete its credential.
    edits: Vec<(i8, Option<&'a CredentialUpsertion>)>,
}

pub fn describe(desk: Desk, request: DescribeUserScramCredentialsRequest) -> DescribeUserScramCredentialsResponse {
    let found =
        desk.require(Operation::Describe).map(|()| find(&desk.auth.access(), &request.users.unwrap_or_default()));
    let (error, error_message, results) = fields(found);
    DescribeUserScramCredentialsResponse { error, error_message, results, ..Default::default() }
}

pub async fn alter(desk: Desk<'_>, request: AlterUserScramCredentialsRequest) -> AlterUserScramCredentialsResponse {
    let (admitted, alterations) = (desk.require(Operation::Alter), by_user(&request));
    let outcomes = desk.change(admitted, &alterations, false, |access, it| Ok((plan(desk, access, it)?, ()))).await;
    let results = alterations.iter().zip(outcomes.into_iter().map(fields));
    let results = results.map(|(it, (error, error_message, ()))| AlteredScramUser {
        name: it.name.to_owned(),
        error,
        error_message,
    });
    AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
}

fn find(access: &Access, asked: &[ScramUser]) -> Vec<DescribedScramUser> {
    let mut mentions = BTreeMap::new();
    asked.iter().for_each(|user| *mentions.entry(user.name.as_str()).or_insert(0) += 1);
    if asked.is_empty() {
        let holders = access.users.iter().filter(|(_, user)| !user.credentials.is_empty());
        mentions.extend(holders.map(|(name, _)| (name.as_str(), 1)));
    }
    let describe = |(name, mentions): (&str, usize)| {
        let credentials = match access.users.get(name).filter(|user| !user.credentials.is_empty()) {
            _ if mentions > 1 => Err(Refusal::new(ErrorCode::DUPLICATE_RESOURCE, "the request names this user twice")),
            None => Err(Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, "this user has no SCRAM credential")),
            Some(user) => Ok(Vec::from_iter(user.credentials.iter().map(|(&hash, credential)| DescribedCredential {
                mechanism: code_of(hash),
                iterations: credential.iterations.get() as i32,
            }))),
        };
        let (error, error_message, credentials) = fields(credentials);
        DescribedScramUser { name: name.to_owned(), error, error_message, credentials }
    };
    mentions.into_iter().map(describe).collect()
}

/// In the order of the request, since a cluster's first user is its admin.
fn by_user(request: &AlterUserScramCredentialsRequest) -> Vec<Alteration<'_>> {
    let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let (mut alterations, mut places) = (Vec::new(), HashMap::new());
    for (name, mechanism, upsertion) in upsertions.chain(deletions) {
        let place = *places.entry(name).or_insert_with(|| {
            alterations.push(Alteration { name, edits: Vec::new() });
            alterations.len() - 1
        });
        alterations[place].edits.push((mechanism, upsertion));
    }
    alterations
}

fn plan(desk: Desk, access: &Access, alteration: &Alteration) -> Result<Vec<AccessChange>, Refusal> {
    let name = alteration.name.parse::<UserName>().map_err(unacceptable)?;
    // Whoever sets a password can be that user.
    if access.users.get(&name).is_some_and(|user| user.admin) && !desk.pass.is_admin() {
        let reason = "only an admin may change an admin's credentials";
        return Err(Refusal::new(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, reason));
    }
    let mut edits: Vec<(ScramHash, Option<Credential>)> = Vec::new();
    for &(code, upsertion) in &alteration.edits {
        let unknown = || Refusal::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, format!("there is no mechanism {code}"));
        let hash = ScramHash::ALL.into_iter().find(|&hash| code_of(hash) == code).ok_or_else(unknown)?;
        if edits.iter().any(|(earlier, _)| *earlier == hash) {
            return Err(Refusal::new(ErrorCode::DUPLICATE_RESOURCE, "the request alters one credential twice"));
        }
        let credential = upsertion.map(|it| credential_from_salted(hash, &it.salt, it.iterations, &it.salted_password));
        edits.push((hash, credential.transpose().map_err(unacceptable)?));
    }
    Ok(access.alter_credentials(&name, &edits)?)
}

fn unacceptable(error: impl std::fmt::Display) -> Refusal {
    Refusal::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, error)
}

fn code_of(hash: ScramHash) -> i8 {
    match hash {
        ScramHash::Sha256 => 1,
        ScramHash::Sha512 => 2,
    }
}
