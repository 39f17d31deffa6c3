//! Who a client is, and what it may do.

/// With Kafka's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

/// One client's rights, as they are at each moment.
#[derive(Clone)]
pub struct Pass;

impl Pass {
    pub fn allows(&self, _operation: Operation, _resource: Resource) -> bool {
        true
    }

    /// Kafka's "authorized operations": a bit for each operation on `resource` that is allowed.
    pub fn operations(&self, _resource: Resource) -> i32 {
        0
    }
}
