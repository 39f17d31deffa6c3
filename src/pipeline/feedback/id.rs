//! Reads results' ids back.

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;

use crate::cluster::catalog::PipelineId;
use crate::manifest::TopicSettings;
use crate::partition::Incarnation;
use crate::pipeline::outcome::{ERROR_KIND_HEADER, OutcomeId, own_headers};

/// Takes only the spelling that results have, so that no result goes by two ids.
pub fn parse_id(text: &str) -> Option<OutcomeId> {
    let mut parts = text.splitn(4, '-');
    let pipeline = PipelineId(parts.next()?.parse().ok()?);
    let (partition, offset) = (parts.next()?.parse().ok()?, Offset(parts.next()?.parse().ok()?));
    let incarnation = parts.next().map(|digits| u32::from_str_radix(digits, 16).map(Incarnation)).transpose().ok()?;
    let id = OutcomeId { pipeline, partition, offset, incarnation };
    (partition < TopicSettings::PARTITIONS_MAX && id.to_string() == text).then_some(id)
}

/// `None` for a dead letter, a tombstone, and a record that no pipeline wrote.
pub fn result_id(record: &Record) -> Option<&str> {
    let own = own_headers(record);
    let is_result = record.value.is_some() && own.iter().all(|header| header.key != ERROR_KIND_HEADER);
    str::from_utf8(own.first()?.value.as_deref()?).ok().filter(|_| is_result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_one_spelling() {
        let pipeline = PipelineId::random();
        for ending in ["-0-0", "-3-17-0000abcd", "-4095-9223372036854775807"] {
            let text = format!("{pipeline}{ending}");
            assert_eq!(parse_id(&text).map(|id| id.to_string()), Some(text));
        }
        for ending in ["", "-3", "-03-17", "-3-+17", "-3--17", "-3-17-", "-3-17-abcd", "-3-17-0000ABCD", "-4096-0"] {
            assert!(parse_id(&format!("{pipeline}{ending}")).is_none(), "{ending}");
        }
    }
}
