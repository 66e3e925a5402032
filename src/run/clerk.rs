//! The clerk: a `/bin/sh` that stays on after one of our own errands, and takes the next.
//!
//! A caller's command needs a channel of its own, but an errand leaves no child behind and reads exactly
//! its input. So errands can follow one another in one shell, which spares the host a login shell for
//! each, and which is sent each library only once.

use super::age::Age;

/// A script of ours that can share a shell with others. It leaves no children, and if it succeeds it has
/// read all of its input without waiting for end of file.
#[derive(Clone)]
pub struct Errand {
    /// Defines functions and variables, on one line that ends with `;`.
    pub library: &'static str,
    /// A command that uses them.
    pub call: Vec<u8>,
}

impl Errand {
    /// For a shell of its own.
    pub fn whole(&self) -> Vec<u8> {
        [self.library.as_bytes(), &self.call].concat()
    }
}

/// What we know of a clerk.
pub(super) struct Clerk {
    pub age: Age,
    /// How many errands it has finished.
    pub errands: usize,
    libraries: Vec<&'static str>,
}

impl Clerk {
    pub fn new() -> Self {
        Self { age: Age::start(), errands: 0, libraries: Vec::new() }
    }

    /// What it has to be sent of `library`.
    pub fn teach(&mut self, library: &'static str) -> &'static str {
        if self.libraries.contains(&library) {
            return "";
        }
        self.libraries.push(library);
        library
    }
}

/// The folder that a shell has open as descriptor 8 while it waits for a line, once it has finished so
/// many errands. They alternate, so that waiting for a line is never taken for having finished it.
pub(super) fn waiting_room(errands: usize) -> &'static str {
    ["/", "/dev"][errands % 2]
}
