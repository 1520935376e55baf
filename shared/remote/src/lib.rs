//! Servers outside the warehouse: the tables of Postgres and MySQL, and Kafka's topics. Nothing here writes to them.
//!
//! A server's failure is 08006 or HV000, and never one that makes a step try again.

mod database;
mod kafka;
mod secret;

pub use database::{Database, Field, RemoteTable};
pub use kafka::{Checker, Offsets, Reading, Topic, event_columns};
