//! `bdpl serve` from outside: the built binary, real sockets, real signals.

#[path = "../support/mod.rs"]
mod support;

mod clients;
mod connectors;
mod console;
mod crashes;
mod dead_letters;
mod demo;
mod language;
mod limits;
mod mail;
mod mqtt;
mod operations;
mod outside;
mod postgres;
#[cfg(target_os = "linux")]
mod power;
mod publishing;
mod queries;
mod routing;
mod saved_state;
mod shared_queues;
mod sparql;
mod spilling;
mod statics;
mod subscribing;
mod tables;
mod time;
mod webhooks;
mod workers;
