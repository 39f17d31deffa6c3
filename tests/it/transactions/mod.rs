//! Transactions, request by request, against what Kafka does.

mod brokers;
mod producer;

pub use self::brokers::Brokers;
pub use self::producer::Producer;
