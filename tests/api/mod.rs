//! The HTTP API and the steps behind it, in this process and on a folder.

mod account;
pub mod client;
mod fleet;
mod handoff;
mod in_process;
mod maintain;
mod procedures;
mod requests;
pub mod rig;
mod sessions;
mod steps;
mod workgroups;
