//! The connector for Kafka, against Apache Kafka itself.

#[path = "../support/mod.rs"]
mod support;

mod broker;
mod connections;
mod sinks;
mod sources;
