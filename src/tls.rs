//! TLS for the Kafka and HTTP ports.
