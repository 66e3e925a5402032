//! Verbs about files.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use super::{Context, out, terminal};
use crate::api::files::{
    Amount, Contents, Edit, FileContents, Find, Found, Progress, Read, Replace, Transfer, Write, show_path,
};
use crate::api::history::LineRange;
use crate::api::text::counted;
use crate::api::{Blob, Error, Result, Stream};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Print a remote file, or list a folder
    Read {
        #[command(flatten)]
        file: File,
        /// Only these lines, counted from 1, both included
        #[arg(long, value_name = "A:B")]
        lines: Option<LineRange>,
    },
    /// Replace or create a remote file with what is on stdin
    Write {
        #[command(flatten)]
        file: File,
        /// Only if the file still has this hash, which `read --json` gives
        #[arg(long, value_name = "H")]
        if_hash: Option<String>,
    },
    /// Replace exact text in a remote file, and print the diff
    Edit {
        #[command(flatten)]
        file: File,
        /// The text as it is now; it must be there exactly once
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        old: OsString,
        /// What takes its place
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        new: OsString,
        /// Replace it everywhere
        #[arg(long)]
        all: bool,
        /// Only if the file still has this hash, which `read --json` gives
        #[arg(long, value_name = "H")]
        if_hash: Option<String>,
    },
    /// Find remote files by name or content, skipping what git ignores
    Find {
        /// A saved name, an ssh alias, or user@host:port
        target: String,
        /// Where to look; the target's folder unless given
        dir: Option<OsString>,
        /// Only files with such a name, like '*.rs', or such a path, like 'src/**/*.rs'
        #[arg(long, value_name = "GLOB", allow_hyphen_values = true)]
        name: Option<String>,
        /// Print the lines that match
        #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
        grep: Option<String>,
        /// The most results
        #[arg(long, value_name = "N", default_value_t = Find::DEFAULT_LIMIT as u32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=Find::MOST as i64))]
        limit: u32,
    },
    /// Copy a file or a tree to the host
    Put {
        /// A saved name, an ssh alias, or user@host:port
        target: String,
        /// What to copy
        local: OsString,
        /// A folder to copy it into, or the copy's name
        remote: OsString,
        /// Copy a folder with all that is in it
        #[arg(short, long)]
        recursive: bool,
    },
    /// Copy a file or a tree from the host
    Get {
        /// A saved name, an ssh alias, or user@host:port
        target: String,
        /// What to copy
        remote: OsString,
        /// A folder to copy it into, or the copy's name
        local: OsString,
        /// Copy a folder with all that is in it
        #[arg(short, long)]
        recursive: bool,
    },
}

#[derive(clap::Args)]
pub struct File {
    /// A saved name, an ssh alias, or user@host:port
    target: String,
    /// ~ is the remote home, and a relative path starts from the target's folder
    path: OsString,
    /// As root, with the target's credential or a prompt for the password
    #[arg(long)]
    sudo: bool,
}

pub async fn run(verb: Verb, context: &Context) -> Result<u8> {
    match verb {
        Verb::Read { file, lines } => {
            read(Read { lines, sudo: file.sudo, ..Read::new(file.target, file.path) }, context).await
        }
        Verb::Write { file: File { target, path, sudo }, if_hash } => {
            write(Write { target, path: path.into(), content: None, if_hash, sudo }, context).await
        }
        Verb::Edit { file, old, new, all, if_hash } => {
            let replace = Replace { all, if_hash, ..Replace::new(file.path, old, new) };
            edit(Edit { sudo: file.sudo, ..Edit::new(file.target, [replace]) }, context).await
        }
        Verb::Find { target, dir, name, grep, limit } => {
            find(Find { target, path: dir.map(Blob::from), name, grep, limit: limit as usize }, context).await
        }
        Verb::Put { target, local, remote, recursive } => {
            transfer(Transfer { recursive, ..Transfer::put(target, local, remote) }, context).await
        }
        Verb::Get { target, remote, local, recursive } => {
            transfer(Transfer { recursive, ..Transfer::get(target, remote, local) }, context).await
        }
    }
}

async fn read(mut op: Read, context: &Context) -> Result<u8> {
    if !context.json {
        op.amount = Amount::Stream;
    }
    match context.call(op).await? {
        Contents::File(file) if context.json => print_file(&file),
        Contents::File(_) => Ok(0),
        Contents::Folder(listing) => {
            let content: String = listing.entries.iter().map(|entry| format!("{entry}\n")).collect();
            let (entries, truncated) = (&listing.entries, listing.truncated);
            let result =
                json!({"kind": "folder", "content": content, "entries": entries, "truncated": truncated});
            context.show(&result, |_| {
                out::write(Stream::Stdout, content.as_bytes());
                if truncated {
                    out::note("towline: the folder holds more; narrow it down with `towline find --name`");
                }
            })
        }
    }
}

/// Written piece by piece, since as JSON a file can be six times its size.
fn print_file(file: &FileContents) -> Result<u8> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Shown<'a> {
        ok: bool,
        kind: &'a str,
        content: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        content_base64: Option<String>,
        hash: &'a str,
        size: u64,
        total_lines: Option<u64>,
    }
    struct Stdout;
    impl io::Write for Stdout {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            out::write(Stream::Stdout, bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let FileContents { content: bytes, hash, size, total_lines, .. } = file;
    let content = bytes.lossy();
    let content_base64 = matches!(content, Cow::Owned(_)).then(|| BASE64_STANDARD.encode(bytes));
    let shown = Shown {
        ok: true,
        kind: "file",
        content: &content,
        content_base64,
        hash,
        size: *size,
        total_lines: *total_lines,
    };
    serde_json::to_writer(BufWriter::with_capacity(64 << 10, Stdout), &shown)
        .map_err(|cause| Error::io("cannot write the output", cause))?;
    out::line("");
    Ok(0)
}

async fn write(op: Write, context: &Context) -> Result<u8> {
    if io::stdin().is_terminal() {
        out::note("Type the content, and end it with Ctrl-D.");
    }
    let call = context.client.start_with(op, terminal::Stdin::default()).await?;
    context.show(&context.finish(call, drop).await?, |_| {})
}

async fn edit(op: Edit, context: &Context) -> Result<u8> {
    let edited = context.call(op).await?;
    let Some(file) = edited.files.first() else { return Ok(0) };
    let result = json!({
        "id": edited.id, "path": file.path, "replacements": file.replacements, "hash": file.hash, "diff": file.diff,
    });
    context.show(&result, |_| match file.diff.strip_suffix('\n') {
        // A file's CRs would be spelled out on every line.
        Some(diff) if io::stdout().is_terminal() => {
            out::line(diff.replace("\r\n", "\n").trim_end_matches('\r'))
        }
        Some(_) => out::write(Stream::Stdout, file.diff.as_bytes()),
        None => out::note("towline: the new text is the same as the old, so nothing changed"),
    })
}

async fn find(op: Find, context: &Context) -> Result<u8> {
    context.show(&context.call(op).await?, |found| {
        let lines: String = found.matches.iter().map(|found| format!("{found}\n")).collect();
        out::write(Stream::Stdout, lines.as_bytes());
        if found.truncated {
            out::note("towline: there may be more; narrow the search, or raise --limit");
        }
        if found.unreadable {
            out::note(format_args!("towline: {}", Found::UNREADABLE));
        }
    })
}

async fn transfer(op: Transfer, context: &Context) -> Result<u8> {
    let (watched, mut bar) = (!context.json && io::stderr().is_terminal(), None);
    let call = context.client.start(op).await?;
    let show_progress = |progress: Progress| {
        if watched {
            bar.get_or_insert_with(|| progress_bar(progress)).set_position(progress.done);
        }
    };
    let result = context.finish(call, show_progress).await;
    bar.inspect(ProgressBar::finish_and_clear);
    context.show(&result?, |done| {
        let resumed = Some(done.resumed_bytes).filter(|bytes| *bytes > 0);
        let resumed = resumed.map_or_default(|bytes| format!(" ({} was already there)", HumanBytes(bytes)));
        let (size, destination) = (HumanBytes(done.bytes), show_path(&done.destination));
        out::line(format_args!("{}, {size}{resumed} -> {destination}", counted(done.files, "file")));
        if done.skipped > 0 {
            out::note(format_args!("towline: FIFOs, sockets and devices were left out: {}", done.skipped));
        }
    })
}

fn progress_bar(first: Progress) -> ProgressBar {
    let template = match first.total {
        Some(_) => "{wide_bar} {bytes} of {total_bytes}  {bytes_per_sec}  {eta} left",
        None => "{bytes}  {bytes_per_sec}",
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(first.total.unwrap_or_default()).with_style(style).with_position(first.done);
    // What was resumed did not move just now.
    bar.reset_eta();
    bar.tick();
    bar
}
