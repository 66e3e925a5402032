//! Writing to stdout and stderr. Results go to the first and everything else to the second.

use std::fmt::Display;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use serde::Serialize;

use crate::api::text::printable;
use crate::api::{Error, Stream};

/// Writes bytes exactly, and at once. If they cannot be written, the process ends, which cancels its call.
pub fn write(stream: Stream, bytes: &[u8]) {
    let descriptor = match stream {
        Stream::Stdout => rustix::stdio::stdout(),
        Stream::Stderr => rustix::stdio::stderr(),
    };
    let Err(cause) = write_all(descriptor, bytes) else { return };
    super::terminal::restore();
    if cause == Errno::PIPE {
        // As a shell reports any program whose reader has left.
        std::process::exit(141);
    }
    let _ =
        write_all(rustix::stdio::stderr(), format!("towline: cannot write the output: {cause}\n").as_bytes());
    std::process::exit(1);
}

fn write_all(descriptor: BorrowedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR) => {}
            // Node, for one, hands its children non-blocking pipes.
            Err(Errno::AGAIN) => {
                _ = rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], None)
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

/// A line of a result, with any control characters in it spelled out.
pub fn line(text: impl Display) {
    write(Stream::Stdout, printable(&format!("{text}\n")).as_bytes());
}

/// A line for the person, apart from the result.
pub fn note(text: impl Display) {
    write(Stream::Stderr, printable(&format!("{text}\n")).as_bytes());
}

/// One line of JSON.
pub fn json(value: &impl Serialize) {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    write(Stream::Stdout, &line);
}

/// An object with `"ok": true` before the fields of `value`.
pub fn json_ok(value: &impl Serialize) {
    #[derive(Serialize)]
    struct Succeeded<T> {
        ok: bool,
        #[serde(flatten)]
        value: T,
    }
    json(&Succeeded { ok: true, value });
}

/// How many characters the widest cell of each column has.
pub fn widths(rows: &[Vec<String>]) -> Vec<usize> {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    (0..).map_while(width).collect()
}

/// Rows as columns that line up.
pub fn table(rows: &[Vec<String>]) {
    let widths = widths(rows);
    let lines = rows.iter().map(|row| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    });
    if !rows.is_empty() {
        line(lines.collect::<Vec<_>>().join("\n"));
    }
}

/// Reports a failure, and gives the exit status for it.
pub fn failure(error: &Error, as_json: bool) -> u8 {
    if as_json {
        json(&serde_json::json!({ "ok": false, "error": error }));
    } else {
        note(format_args!("towline: {error}"));
        error.hint.iter().for_each(|hint| note(format_args!("hint: {hint}")));
    }
    1
}

/// Reports bad usage, and gives the exit status for it.
pub fn misuse(error: &Error, as_json: bool) -> u8 {
    failure(error, as_json);
    2
}
