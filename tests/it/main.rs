//! Tests of the real binary against real SSH servers. docs/development.md describes the harness.

pub mod support;

mod access;
mod daemon;
mod explain;
mod files;
mod fleet;
mod fuzz;
mod gateway;
mod harness;
mod history;
mod hosts;
mod jobs;
mod layers;
mod library;
mod links;
mod logins;
mod mcp;
mod panel;
mod runs;
mod setup;
mod shells;
mod soak;
mod targets;
mod transfers;
mod upgrade;
