//! Kafka's admin APIs for topics and configs.
