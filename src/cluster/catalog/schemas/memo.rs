//! The registry's JSON, kept from one checkpoint to the next.
//!
//! A checkpoint follows every kind of update, and holds up the next ones while it is made. Schemas can be most of the
//! catalog and seldom change, so they are copied into it and not written out again.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::Schemas;

/// It is no part of the value that has it: a copy starts empty, and all are equal.
#[derive(Default)]
pub(super) struct Memo(OnceLock<Box<RawValue>>);

impl Schemas {
    /// Only for JSON.
    pub(in crate::cluster::catalog) fn serialize_once<S: Serializer>(
        schemas: &Arc<Schemas>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        schemas.json.0.get_or_init(|| to_raw_value(schemas).expect("schemas always serialise")).serialize(serializer)
    }
}

impl Clone for Memo {
    fn clone(&self) -> Memo {
        Memo::default()
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Memo) -> bool {
        true
    }
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

#[cfg(test)]
mod tests {
    use crate::cluster::catalog::schemas::SchemaId;
    use crate::cluster::catalog::{Catalog, Change};

    #[test]
    fn each_checkpoint_has_the_changes_before_it_and_one_from_before_the_registry_opens() {
        let mut catalog: Catalog = serde_json::from_str(r#"{"version": 7}"#).unwrap();
        for next in 1..4 {
            let restored: Catalog = serde_json::from_slice(&serde_json::to_vec(&catalog).unwrap()).unwrap();
            assert_eq!((&restored, restored.schemas.next_id()), (&catalog, Some(SchemaId(next))));
            catalog.apply(Change::Schemas(catalog.schemas.skip_ids(1)));
        }
    }
}
