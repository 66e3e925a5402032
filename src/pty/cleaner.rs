//! From terminal bytes to clean text, as they arrive.
//!
//! A line comes out when it ends, in its last state, however often it was redrawn. Lines are never
//! wrapped, and tabs and trailing spaces stay. No control character but newline and tab comes out.

use avt::ansi::{ElScope, Function, Parser, ParserState};

use super::decode::Decoder;
use super::{Span, Style, style};

/// A line with more characters than this comes out in pieces, and only its last can be redrawn.
const LONGEST_LINE: usize = 32 << 10;
/// How far a cursor movement can pad a line, so that a few bytes cannot become many.
const WIDEST: usize = 512;

/// Where clean text goes: a `String` drops its colours, and `Vec<Span>` and [`super::Ansi`] keep them.
pub trait Sink {
    fn write(&mut self, text: &str, style: Style);
}

impl Sink for String {
    fn write(&mut self, text: &str, _: Style) {
        self.push_str(text);
    }
}

impl Sink for Vec<Span> {
    fn write(&mut self, text: &str, style: Style) {
        match self.last_mut() {
            Some(last) if last.style == style => last.text.push_str(text),
            _ => self.push(Span { text: text.into(), style }),
        }
    }
}

#[derive(Debug, Default)]
pub struct Cleaner {
    decoder: Decoder,
    parser: Parser,
    line: Line,
}

impl Cleaner {
    /// All of `bytes` as clean text.
    pub fn clean<S: Sink + Default>(bytes: &[u8]) -> S {
        let (mut cleaner, mut out) = (Self::default(), S::default());
        cleaner.push(bytes, &mut out);
        cleaner.finish(&mut out);
        out
    }

    /// Takes more bytes, and writes the lines that they end.
    pub fn push(&mut self, bytes: &[u8], out: &mut impl Sink) {
        let Self { decoder, parser, line } = self;
        decoder.decode(bytes, |text| {
            for piece in text.split_inclusive('\n') {
                let plain = piece.strip_suffix('\n').map(|body| body.trim_suffix('\r'));
                if let Some(body) = plain
                    && parser.state == ParserState::Ground
                    && line.cells.is_empty()
                    && line.column == 0
                    && !body.bytes().any(|byte| byte < b' ' && byte != b'\t' || byte == 0x7f || byte == 0xc2)
                {
                    // Nearly all output is whole lines with nothing to interpret.
                    if !body.is_empty() {
                        out.write(body, line.style);
                    }
                    line.end(out);
                    continue;
                }
                parser.feed(piece).for_each(|function| line.apply(function, out));
                // A title that is never closed would otherwise hide all that follows it.
                if plain.is_some() && in_string(parser.state) {
                    parser.state = ParserState::Ground;
                    line.end(out);
                }
            }
        });
    }

    /// Writes the unfinished line as it stands, and keeps it: for a view that replaces it later.
    pub fn peek(&self, out: &mut impl Sink) {
        write_cells(&self.line.cells[self.line.written..], out);
    }

    /// Writes the unfinished line for good. If it is redrawn after all, that starts a new line.
    pub fn flush(&mut self, out: &mut impl Sink) {
        self.line.flush(out);
    }

    /// Writes what is left at the end of the stream. It adds no newline.
    pub fn finish(&mut self, out: &mut impl Sink) {
        self.line.print(&self.decoder.finish(), out);
        self.flush(out);
    }
}

fn in_string(state: ParserState) -> bool {
    use ParserState::*;
    matches!(
        state,
        OscString | SosPmApcString | DcsEntry | DcsParam | DcsIntermediate | DcsPassthrough | DcsIgnore
    )
}

#[derive(Debug, Default)]
struct Line {
    cells: Vec<(char, Style)>,
    column: usize,
    /// How many of the cells have come out already.
    written: usize,
    style: Style,
}

impl Line {
    fn apply(&mut self, function: Function, out: &mut impl Sink) {
        let count = |given: u16| usize::from(given.max(1));
        match function {
            Function::Print(text) => self.print(&text, out),
            Function::Ht => self.print("\t", out),
            Function::Lf | Function::Nel => self.end(out),
            Function::Cr => self.column = 0,
            Function::Bs => self.move_to(self.column.saturating_sub(1)),
            Function::Cub(by) => self.move_to(self.column.saturating_sub(count(by))),
            Function::Cuf(by) => self.move_to(self.column + count(by)),
            Function::Cha(column) => self.move_to(count(column) - 1),
            Function::El(ElScope::ToRight) | Function::Ed(avt::ansi::EdScope::Below) => {
                self.erase_from(self.column, out);
            }
            Function::El(ElScope::All) => self.erase_from(0, out),
            Function::El(ElScope::ToLeft) if self.column + 1 >= self.cells.len() => self.erase_from(0, out),
            Function::Rep(times) => {
                if let Some(&(last, _)) = self.column.checked_sub(1).and_then(|at| self.cells.get(at)) {
                    self.print(&last.to_string().repeat(count(times).min(WIDEST)), out);
                }
            }
            Function::Sgr(ops) => ops.as_slice().iter().for_each(|op| style::apply(&mut self.style, *op)),
            // Earlier lines have come out and cannot change, so text put on another row is a new line.
            Function::Cup(..) | Function::Vpa(_) | Function::Cnl(_) | Function::Cpl(_) => {
                if !self.cells.is_empty() {
                    self.end(out);
                }
                self.column = 0;
            }
            _ => {}
        }
    }

    fn move_to(&mut self, column: usize) {
        self.column = column.min(self.cells.len().max(WIDEST));
    }

    fn print(&mut self, text: &str, out: &mut impl Sink) {
        for c in text.chars() {
            self.reopen(self.column, out);
            if self.column >= LONGEST_LINE {
                self.flush(out);
                self.clear();
            }
            if self.column >= self.cells.len() {
                self.cells.resize(self.column + 1, (' ', Style::default()));
            }
            self.cells[self.column] = (c, self.style);
            self.column += 1;
        }
    }

    fn erase_from(&mut self, column: usize, out: &mut impl Sink) {
        self.reopen(column, out);
        self.cells.truncate(column);
    }

    /// Makes `column` changeable, which takes a new line if it has come out already.
    fn reopen(&mut self, column: usize, out: &mut impl Sink) {
        if column < self.written {
            out.write("\n", Style::default());
            self.written = 0;
        }
    }

    fn flush(&mut self, out: &mut impl Sink) {
        write_cells(&self.cells[self.written..], out);
        self.written = self.cells.len();
    }

    fn end(&mut self, out: &mut impl Sink) {
        self.flush(out);
        out.write("\n", Style::default());
        self.clear();
    }

    fn clear(&mut self) {
        self.cells.clear();
        (self.column, self.written) = (0, 0);
    }
}

fn write_cells(cells: &[(char, Style)], out: &mut impl Sink) {
    for run in cells.chunk_by(|left, right| left.1 == right.1) {
        out.write(&run.iter().map(|(c, _)| c).collect::<String>(), run[0].1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pty::{Ansi, Color};

    const CASES: &[(&[u8], &str)] = &[
        (b"a\tb  \r\n\r\nc\nd", "a\tb  \n\nc\nd"),
        (b" 10%\r 50%\r100%\r\ndone\r\n", "100%\ndone\n"),
        (b"a long state\r\x1b[Kshort\r\n", "short\n"),
        (b"a long state\x1b[2K\x1b[Gshort\r\r\n", "short\n"),
        (b"working |\x08/\x08-\x08ok\r\n", "working ok\n"),
        (b"\x1b[1;31mred\x1b[m \x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x07\0\r\n", "red link\n"),
        (b"before\x1b]0;never closed\nafter\n", "before\nafter\n"),
        (b"\x1b[H\x1b[2Jtop\x1b[5;1Hlower", "top\nlower"),
        ("日本語 é\u{a9}\r\n".as_bytes(), "日本語 é\u{a9}\n"),
        (b"\xff ok \xe6\x97", "\u{fffd} ok \u{fffd}"),
    ];

    #[test]
    fn gives_the_same_text_wherever_the_bytes_are_split() {
        for (bytes, text) in CASES {
            for at in 0..=bytes.len() {
                let (mut cleaner, mut out) = (Cleaner::default(), String::new());
                cleaner.push(&bytes[..at], &mut out);
                cleaner.push(&bytes[at..], &mut out);
                cleaner.finish(&mut out);
                assert_eq!(out, *text, "split at {at}");
            }
        }
    }

    #[test]
    fn keeps_colours_in_spans() {
        let bytes = b"a \x1b[1;31mb\x1b]0;x\x07\x1b[m\n";
        let red = Style { bold: true, foreground: Some(Color::Indexed(1)), ..Style::default() };
        let spans: Vec<Span> = Cleaner::clean(bytes);
        let spans: Vec<_> = spans.iter().map(|span| (span.text.as_str(), span.style)).collect();
        assert_eq!(spans, [("a ", Style::default()), ("b", red), ("\n", Style::default())]);
        assert_eq!(Cleaner::clean::<Ansi>(bytes).0, "a \x1b[0;1;31mb\x1b[0m\n");
    }

    #[test]
    fn a_flushed_question_is_not_repeated() {
        let (mut cleaner, mut out) = (Cleaner::default(), String::new());
        cleaner.push(b"Name: ", &mut out);
        cleaner.flush(&mut out);
        cleaner.push(b"Ada\r\n", &mut out);
        assert_eq!(out, "Name: Ada\n");
    }

    #[test]
    fn an_endless_line_comes_out_whole_and_is_not_held() {
        let (mut cleaner, mut out) = (Cleaner::default(), String::new());
        (0..100).for_each(|_| cleaner.push(&[b'x'; 1000], &mut out));
        assert!(cleaner.line.cells.len() <= LONGEST_LINE);
        cleaner.finish(&mut out);
        assert_eq!(out, "x".repeat(100_000));
    }
}
