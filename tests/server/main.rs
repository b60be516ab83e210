//! `bdpl serve` from outside: the built binary, real sockets, real signals.

#[path = "../support/mod.rs"]
mod support;

mod clients;
mod console;
mod crashes;
mod demo;
mod language;
mod limits;
mod mqtt;
mod operations;
mod outside;
#[cfg(target_os = "linux")]
mod power;
mod publishing;
mod queries;
mod routing;
mod saved_state;
mod sparql;
mod spilling;
mod statics;
mod subscribing;
mod tables;
mod time;
mod workers;
