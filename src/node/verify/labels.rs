//! Checks the small text files that say whose the folder is. They have no checksums, so each is held against the
//! catalog and against the others.

use std::io::ErrorKind;
use std::path::Path;

use uuid::Uuid;

use super::finding::{Finding, Problem, Remedy};
use super::{Context, Verification};
use crate::cluster::{IdentityError, Seat};
use crate::partition::{Label, Stock};

impl Context {
    /// The catalog's word comes first, since it is under a checksum.
    fn cluster(&self) -> Option<Uuid> {
        Some(self.catalog.cluster_id).filter(|id| !id.is_nil()).or(self.seat.as_ref().map(|seat| seat.cluster))
    }

    fn contradicts(&self, cluster: Uuid) -> Option<String> {
        let own = self.cluster().filter(|&own| own != cluster)?;
        Some(format!("it names cluster {cluster}, and this is {own}"))
    }
}

impl Verification {
    pub(super) fn check_seat(&mut self, data: &Path, context: &Context, stock: &Stock) {
        let (label, remedy) = (Label { file: Seat::path(data), says: Seat::load(data) }, context.node_remedy());
        // A first start that was cut short has no seat yet, and nothing else.
        let is_needed = !stock.folders.is_empty() || context.catalog.nodes.len() > 1;
        let Some(seat) = self.read(&label, is_needed, remedy) else { return };
        let is_stranger = context.is_current && !context.catalog.nodes.contains_key(&seat.node);
        let is_alone = seat.addresses.is_empty() && !context.catalog.nodes.is_empty();
        let objection = if !seat.authority.is_intact() {
            Some("its certificate is not signed by its key".to_owned())
        } else if seat.addresses.contains_key(&seat.node) || is_stranger && is_alone {
            Some(format!("this is not node {}", seat.node))
        } else {
            context.contradicts(seat.cluster)
        };
        if let Some(objection) = objection {
            self.add(Finding::whole(Problem::Mismatch, &label.file, remedy).because(objection));
        } else if is_stranger {
            self.add(Finding::new(Problem::NoMember, &label.file, Remedy::None));
        }
    }

    /// Returns the version of the catalog up to which the node has made its partitions.
    pub(super) fn check_stock(&mut self, context: &Context, stock: &Stock) -> u64 {
        if let Some(error) = &stock.failure {
            self.add(unreadable(&stock.root, error, context.node_remedy()));
        }
        stock.set_aside.iter().for_each(|folder| self.add(Finding::new(Problem::SetAside, folder, Remedy::None)));

        let is_needed = !stock.folders.is_empty();
        let owner = self.read(&stock.owner, is_needed, context.node_remedy());
        if let Some(objection) = owner.and_then(|&owner| context.contradicts(owner)) {
            self.add(Finding::whole(Problem::Mismatch, &stock.owner.file, context.node_remedy()).because(objection));
        }

        let Some(&(cluster, version)) = self.read(&stock.founded, is_needed, context.node_remedy()) else { return 0 };
        let latest = context.catalog.version;
        let is_ahead = context.is_current && version > latest;
        let ahead = is_ahead.then(|| format!("it names version {version} of the metadata, which ends at {latest}"));
        let Some(objection) = context.contradicts(cluster).or(ahead) else { return version };
        // An earlier cluster may have left it, and then it is replaced along with the first partition.
        if is_needed {
            self.add(Finding::whole(Problem::Mismatch, &stock.founded.file, context.node_remedy()).because(objection));
        }
        0
    }

    fn read<'a, T>(&mut self, label: &'a Label<T>, is_needed: bool, remedy: Remedy) -> Option<&'a T> {
        match &label.says {
            Ok(None) if is_needed => self.add(Finding::new(Problem::Missing, &label.file, remedy)),
            Ok(value) => return value.as_ref(),
            Err(IdentityError::Garbled { .. }) => self.add(Finding::whole(Problem::Garbled, &label.file, remedy)),
            Err(IdentityError::Io { reason, .. }) => self.add(unreadable(&label.file, reason, remedy)),
        }
        None
    }
}

fn unreadable(path: &Path, error: &std::io::Error, remedy: Remedy) -> Finding {
    let remedy = if error.kind() == ErrorKind::PermissionDenied { Remedy::Permission } else { remedy };
    Finding::new(Problem::Unreadable, path, remedy).because(error)
}
