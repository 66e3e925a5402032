//! Turns a stream of bytes into text without breaking a character that two reads have split.

#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// The start of a character whose end has not arrived.
    held: Vec<u8>,
}

impl Decoder {
    pub fn decode<T>(&mut self, bytes: &[u8], take: impl FnOnce(&str) -> T) -> T {
        let joined;
        let bytes = if self.held.is_empty() {
            bytes
        } else {
            joined = [&self.held, bytes].concat();
            &joined
        };
        let unfinished = |at: &usize| {
            str::from_utf8(&bytes[*at..])
                .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        let whole = (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len());
        self.held = bytes[whole..].to_vec();
        take(&String::from_utf8_lossy(&bytes[..whole]))
    }

    /// What is left when the stream ends.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy_owned(std::mem::take(&mut self.held))
    }
}
