//! Fatwood: a Kafka-compatible log and an inference server in one binary.
