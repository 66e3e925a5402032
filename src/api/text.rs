//! Putting untrusted text into a command or onto a terminal so that it stays text, and wording
//! that every face shares.

use std::borrow::Cow;

/// One word for a POSIX shell. Bytes other than NUL arrive exactly.
pub fn quote(word: &[u8]) -> Vec<u8> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:,+@".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return word.to_vec();
    }
    let mut quoted = vec![b'\''];
    for &byte in word {
        match byte {
            b'\'' => quoted.extend_from_slice(br"'\''"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

/// Words for a POSIX shell, quoted and separated by spaces.
pub fn quote_all(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(&b' ')
}

/// A remote path as one shell word, in which only a leading `~` or `~user` is expanded, and which
/// cannot be taken for an option.
pub fn quote_path(path: &[u8]) -> Vec<u8> {
    let (first, rest) = path.split_at(path.iter().position(|byte| *byte == b'/').unwrap_or(path.len()));
    match first {
        [b'~', user @ ..] if user.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte)) => {
            match rest {
                [] | [_] => [first, rest].concat(),
                [_, below @ ..] => [first, b"/", &quote(below)].concat(),
            }
        }
        [] | b"." | b".." => quote(path),
        _ => quote(&[b"./", path].concat()),
    }
}

/// Bytes as text, with those that are not UTF-8 spelled `\xNN`.
pub(crate) fn spell(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Text that is safe to print: control characters other than newline and tab, and those that
/// reorder text, are spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(unsafe_char) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if unsafe_char(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// The end of what a program said, short and safe enough to go into an error message.
pub fn excerpt(said: &[u8]) -> String {
    const LONGEST: usize = 600;
    let said = said.trim_ascii();
    let text = String::from_utf8_lossy(&said[said.len().saturating_sub(LONGEST)..]);
    printable(&text.replace("\r\n", "\n")).into_owned()
}

/// `1 file`, `2 files`.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
