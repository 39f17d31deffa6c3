//! DescribeClientQuotas and AlterClientQuotas. Only users have quotas, since a client chooses its own id.

use std::num::NonZeroU64;

use super::{Desk, fields, invalid};
use crate::auth::{Access, Operation, Principal, Quota};
use crate::cluster::catalog::access::AccessChange;
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::*;

const USER: &str = "user";
const PRODUCER_RATE: &str = "producer_byte_rate";
const CONSUMER_RATE: &str = "consumer_byte_rate";

pub fn describe(desk: Desk, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let found = desk.require(Operation::DescribeConfigs).and_then(|()| find(&desk.auth.access(), &request));
    let (error, error_message, entries) = fields(found.map(Some));
    DescribeClientQuotasResponse { error, error_message, entries, ..Default::default() }
}

pub async fn alter(desk: Desk<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let admitted = desk.require(Operation::AlterConfigs);
    let outcomes =
        desk.change(admitted, &request.entries, request.validate_only, |access, it| Ok((plan(access, it)?, ())));
    let outcomes = outcomes.await.into_iter().map(fields);
    let entries = request.entries.into_iter().zip(outcomes).map(|(asked, (error, error_message, ()))| AlteredQuota {
        error,
        error_message,
        entity: asked.entity,
    });
    AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
}

fn find(access: &Access, request: &DescribeClientQuotasRequest) -> Result<Vec<DescribedQuota>, Refusal> {
    let all = access.quotas.iter().map(described);
    let unknown = request.components.iter().find(|it| ![USER, "client-id", "ip"].contains(&it.entity_type.as_str()));
    if let Some(QuotaComponent { entity_type, .. }) = unknown {
        return Err(invalid(format!("there is no entity type {entity_type:?}")));
    }
    match &request.components[..] {
        [] if !request.strict => Ok(all.collect()),
        [QuotaComponent { entity_type, match_type, name }] if entity_type == USER => match (match_type, name) {
            (0, Some(_)) | (1, None) => Ok(all.filter(|quota| quota.entity[0].name == *name).collect()),
            (2, None) => Ok(all.collect()),
            _ => Err(invalid("a component matches a name (0), or else the default (1) or any (2) with no name")),
        },
        _ => Ok(Vec::new()),
    }
}

fn described((owner, quota): (&Principal, &Quota)) -> DescribedQuota {
    let name = match owner {
        Principal::Anyone => None,
        Principal::User(name) => Some(name.to_string()),
    };
    let rates = [(PRODUCER_RATE, quota.producer_byte_rate), (CONSUMER_RATE, quota.consumer_byte_rate)];
    let value =
        |(key, rate): (&str, Option<NonZeroU64>)| Some(QuotaValue { key: key.to_owned(), value: rate?.get() as f64 });
    let entity = vec![QuotaEntity { entity_type: USER.to_owned(), name }];
    DescribedQuota { entity, values: rates.into_iter().filter_map(value).collect() }
}

fn plan(access: &Access, QuotaAlteration { entity, edits }: &QuotaAlteration) -> Result<Vec<AccessChange>, Refusal> {
    let owner = match (&entity[..], entity.iter().find(|part| part.entity_type != USER)) {
        (_, Some(QuotaEntity { entity_type, .. })) => {
            return Err(invalid(format!("quotas by {entity_type:?} are not supported; set one for a user")));
        }
        ([QuotaEntity { name: None, .. }], _) => Principal::Anyone,
        ([QuotaEntity { name: Some(name), .. }], _) => Principal::User(name.parse()?),
        _ => return Err(invalid("an entity is one user, or the default one")),
    };
    let mut quota = access.quotas.get(&owner).copied().unwrap_or_default();
    for &QuotaEdit { ref key, value, remove } in edits {
        let rate = match key.as_str() {
            PRODUCER_RATE => &mut quota.producer_byte_rate,
            CONSUMER_RATE => &mut quota.consumer_byte_rate,
            // Tools remove every key that they know of, and it is true that this one is not set afterwards.
            _ if remove => continue,
            _ => {
                return Err(invalid(format!(
                    "{key:?} is not supported; there are {PRODUCER_RATE} and {CONSUMER_RATE}"
                )));
            }
        };
        let whole = NonZeroU64::new(value as u64).filter(|_| value.fract() == 0.0);
        *rate = match whole {
            _ if remove => None,
            Some(_) => whole,
            None => return Err(invalid(format!("{key} is a whole number above 0, not {value}"))),
        };
    }
    Ok(access.set_quota(&owner, quota)?)
}
