//! Times every verb and tool beside the fastest peer for the job, against throwaway hosts.
//! `scripts/bench` builds and runs it; docs/performance.md has its figures.

mod agent;
mod coding;
mod commands;
mod files;
mod libraries;
mod local;
mod mcp;
mod record;
mod rig;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use std::time::Duration;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    /// The round trips to try
    #[arg(long, value_delimiter = ',', default_value = "0ms,50ms", value_parser = towline::api::parse_duration)]
    delay: Vec<Duration>,
    /// All of them, if none is named
    sections: Vec<Section>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Section {
    Exec,
    Cold,
    Streams,
    Shells,
    Verbs,
    Local,
    Files,
    Large,
    Trees,
    Mcp,
    Libraries,
    Coding,
    Each,
    History,
    Search,
    Idle,
}

fn main() {
    let Options { delay, sections } = Options::parse();
    let sections = if sections.is_empty() { Section::value_variants().into() } else { sections };
    for section in sections {
        let (run, needs_network): (fn(&rig::Rig), _) = match section {
            Section::Exec => (commands::exec, true),
            Section::Cold => (commands::cold, true),
            Section::Streams => (commands::streams, false),
            Section::Shells => (commands::shells, true),
            Section::Verbs => (commands::verbs, true),
            Section::Local => (local::run, false),
            Section::Files => (files::small, true),
            Section::Large => (files::large, true),
            Section::Trees => (files::trees, true),
            Section::Mcp => (mcp::run, true),
            Section::Libraries => (libraries::run, true),
            Section::Coding => (coding::run, true),
            Section::Each => (commands::each, true),
            Section::History => (record::history, false),
            Section::Search => (record::search, false),
            Section::Idle => (commands::idle, false),
        };
        for delay in delay.iter().take(if needs_network { usize::MAX } else { 1 }) {
            println!("\n== {section:?}, round trip {delay:?}");
            let rig = rig::Rig::new(*delay, |host| host);
            run(&rig);
            println!("the daemon's peak memory: {} MB", rig.daemon_memory("VmHWM"));
        }
    }
}
