//! The integration tests: one binary, one module for each subject.
#![allow(clippy::unwrap_used, reason = "helpers are test code too")]

mod anomalies;
mod api;
mod bank;
mod catalog;
mod cli;
mod cli_prompt;
mod cli_sessions;
mod command;
mod copy;
mod copy_cuts;
mod copy_parquet;
mod copy_s3;
mod copy_text;
mod crashes;
mod damage;
mod dialect;
mod fanout;
mod format;
mod full_disk;
mod garbage;
mod harness;
mod history;
mod iceberg;
mod kernels;
mod limits;
#[cfg(feature = "localstack")]
mod localstack;
mod locks;
mod look_ups;
mod parameters;
mod queries;
mod reference;
mod serve;
mod settings;
mod slt;
mod storage;
mod supers;
mod tables;
mod tpch;
mod tpch_data;
mod transactions;
mod upkeep;
mod user_functions;
mod users;
mod writes;
