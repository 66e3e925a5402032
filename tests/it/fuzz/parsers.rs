//! No input makes a parser panic, and none is read differently for arriving in pieces.

use std::fmt::Debug;
use std::io;

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;
use towline::api::wire::{self, Kind};
use towline::internals::Cleaner;
use towline::internals::frame::{Mark, Marker, Piece, Scanner};
use towline::internals::mux::{self, Reply};

use super::{cases, soup};

/// What a decoder makes of `bytes` in pieces of `size`, and whether it then refused to go on.
fn decoded<T: Debug>(
    bytes: &[u8],
    size: usize,
    decode: fn(&mut BytesMut) -> io::Result<Option<T>>,
) -> (Vec<T>, bool) {
    let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(size) {
        buffer.extend_from_slice(chunk);
        while let Some(next) = decode(&mut buffer).transpose() {
            let Ok(next) = next else { return (found, true) };
            found.push(next);
        }
    }
    (found, false)
}

/// A run's stream, with neighbouring pieces of text joined.
fn scanned(marker: &Marker, bytes: &[u8], size: usize) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut emit = |piece| match (pieces.last_mut(), piece) {
        (Some(Piece::Noise(last)), Piece::Noise(more)) | (Some(Piece::Output(last)), Piece::Output(more)) => {
            *last = [last.clone(), more].concat().into();
        }
        (_, piece) => pieces.push(piece),
    };
    let mut scanner = Scanner::new(marker);
    bytes.chunks(size).for_each(|chunk| scanner.push(Bytes::copy_from_slice(chunk), &mut emit));
    scanner.finish(&mut emit);
    pieces
}

/// `@` stands for the marker, and `#` for all of it but its last letter.
fn marked(marker: &Marker, template: &[u8]) -> Vec<u8> {
    let word = marker.text().as_bytes();
    let spelled = template.chunks(1).map(|byte| match byte {
        b"@" => word,
        b"#" => &word[..word.len() - 1],
        other => other,
    });
    spelled.collect::<Vec<_>>().concat()
}

fn stream() -> impl Strategy<Value = Vec<u8>> {
    soup(&[
        b"@",
        b"#",
        b"~",
        b"@S\n",
        b"@s\r\n",
        b"@E",
        b"@e0\n",
        b"@E300\n",
        b"@H",
        b"@P\n",
        b"@C\n",
        b"\n",
        b"\r",
        b",",
        b"\xc3\xa9",
        &[b'x'; 255],
    ])
}

fn mux_packet() -> impl Strategy<Value = Vec<u8>> {
    let kind = prop_oneof![9 => 0x8000_0000..0x8000_000a_u32, 1 => any::<u32>()];
    let lie = prop::option::weighted(0.1, prop_oneof![0..40_u32, any::<u32>()]);
    (kind, prop::collection::vec(any::<u8>(), 2..40), lie).prop_map(|(kind, body, lie)| {
        [&lie.unwrap_or(4 + body.len() as u32).to_be_bytes()[..], &kind.to_be_bytes(), &body].concat()
    })
}

fn wire_frame() -> impl Strategy<Value = (Kind, Bytes)> {
    let kinds = [Kind::Request, Kind::Control, Kind::Stdout, Kind::Stderr, Kind::Item, Kind::Reply];
    (prop::sample::select(kinds.to_vec()), prop::collection::vec(any::<u8>(), 0..40).prop_map_into())
}

fn terminal_bytes() -> impl Strategy<Value = Vec<u8>> {
    soup(&[
        b"\x1b",
        b"\x1b[",
        b"\x1b]",
        b"\x1bP",
        b"\x1b\\",
        b"\x07",
        b"\r",
        b"\n",
        b"\r\n",
        b"\t",
        b"\x08",
        b";",
        b":",
        b"m",
        b"K",
        b"C",
        b"D",
        b"G",
        b"H",
        b"b",
        b"38;5;",
        b"\x7f",
        b"\xc2\x9b",
        b"\xc2\x9d",
        b"\xe6\x97\xa5",
        b"text ",
    ])
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_runs_stream_reads_the_same_in_any_pieces(template in stream(), size in 1..40_usize) {
        let marker = Marker::random();
        let bytes = marked(&marker, &template);
        prop_assert_eq!(scanned(&marker, &bytes, size), scanned(&marker, &bytes, usize::MAX));
    }

    #[test]
    fn another_runs_markers_are_only_output(template in stream(), size in 1..40_usize) {
        let (ours, theirs) = (Marker::random(), marked(&Marker::random(), &template));
        let output = [b"<", &theirs[..]].concat();
        let expected = [Piece::Mark(Mark::Start), Piece::Output(output.clone().into()), Piece::Mark(Mark::End(3))];
        prop_assert_eq!(scanned(&ours, &[marked(&ours, b"@S\n"), output, marked(&ours, b"@E3\n")].concat(), size), expected);
    }

    #[test]
    fn a_masters_replies_read_the_same_in_any_pieces(
        packets in prop::collection::vec(mux_packet(), 0..8),
        size in 1..20_usize,
    ) {
        let bytes = packets.concat();
        prop_assert_eq!(decoded(&bytes, size, mux::decode), decoded(&bytes, usize::MAX, mux::decode));
    }

    #[test]
    fn a_status_comes_only_from_a_whole_reply(status: u32, kept in 0..=12_usize) {
        let body = [0x8000_0004, 7, status].map(u32::to_be_bytes);
        let packet = [&(kept as u32).to_be_bytes(), &body.as_flattened()[..kept]].concat();
        let expected = if kept == 12 { (vec![Reply::Exit(status)], false) } else { (vec![], true) };
        prop_assert_eq!(decoded(&packet, 3, mux::decode), expected);
    }

    #[test]
    fn the_daemons_frames_arrive_whole_whatever_follows_them(
        frames in prop::collection::vec(wire_frame(), 0..8),
        tail in soup(&[b"Q", b"R", b"\0\0\0", b"\0", b"\x04\0\0\x01"]),
        size in 1..20_usize,
    ) {
        let each = frames.iter().map(|(kind, body)| [&wire::header(*kind, body.len())[..], body].concat());
        let bytes = each.chain([tail]).collect::<Vec<_>>().concat();
        let found = decoded(&bytes, size, wire::decode);
        prop_assert!(found.0.starts_with(&frames));
        prop_assert_eq!(found, decoded(&bytes, usize::MAX, wire::decode));
    }

    #[test]
    fn terminal_bytes_become_the_same_harmless_text_in_any_pieces(bytes in terminal_bytes(), size in 1..20_usize) {
        let (mut cleaner, mut text) = (Cleaner::default(), String::new());
        bytes.chunks(size).for_each(|chunk| cleaner.push(chunk, &mut text));
        cleaner.finish(&mut text);
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");
        prop_assert_eq!(text, Cleaner::clean::<String>(&bytes));
    }
}
