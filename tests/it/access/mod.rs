//! Users, ACLs and quotas on the Kafka port.
