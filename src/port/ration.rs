//! A limit for the whole node, of which no one address can take more than a quarter.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

pub struct Ration {
    limit: usize,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    taken: Gauge,
}

/// Goes back when it is dropped.
pub struct Share {
    ration: Arc<Ration>,
    address: IpAddr,
    amount: usize,
}

impl Ration {
    pub fn new(limit: usize) -> Arc<Ration> {
        Arc::new(Ration { limit, by_address: Mutex::default(), taken: Gauge::default() })
    }

    /// Of what is taken.
    pub fn gauge(&self) -> Gauge {
        self.taken.clone()
    }

    /// A share of nothing yet.
    pub fn open(self: &Arc<Self>, address: IpAddr) -> Share {
        Share { ration: self.clone(), address, amount: 0 }
    }

    pub fn take(self: &Arc<Self>, address: IpAddr, amount: usize) -> Option<Share> {
        let mut share = self.open(address);
        share.grow_to(amount).then_some(share)
    }
}

impl Share {
    /// Whether there was enough. It never shrinks.
    pub fn grow_to(&mut self, amount: usize) -> bool {
        let (Ration { limit, by_address, taken }, more) = (&*self.ration, amount.saturating_sub(self.amount));
        if more == 0 {
            return true;
        }
        let mut by_address = by_address.lock();
        let its_own = by_address.get(&self.address).copied().unwrap_or(0) + more;
        if taken.get() as usize + more > *limit || its_own > limit / 4 {
            return false;
        }
        by_address.insert(self.address, its_own);
        taken.inc_by(more as i64);
        self.amount = amount;
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut by_address = self.ration.by_address.lock();
        if let Some(its_own) = by_address.remove(&self.address).filter(|&its_own| its_own > self.amount) {
            by_address.insert(self.address, its_own - self.amount);
        }
        self.ration.taken.dec_by(self.amount as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_everything_and_shares_come_back() {
        let ration = Ration::new(4096);
        let crowd = |host: u8| Vec::from_iter(std::iter::from_fn(|| ration.take([10, 0, 0, host].into(), 2)));
        let mut crowds = Vec::from_iter((1..=5).map(crowd));
        assert_eq!(Vec::from_iter(crowds.iter().map(Vec::len)), [512, 512, 512, 512, 0]);
        crowds[0].truncate(500);
        assert_eq!(crowd(5).len(), 12);
        drop(crowds);
        assert!(ration.by_address.lock().is_empty() && ration.taken.get() == 0);
    }
}
