//! Consumer groups in both protocols. The coordinator's own tests cover the rules of rebalancing and expiry.

mod admin;
mod clients;
mod consumers;
mod rights;
