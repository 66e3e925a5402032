//! Remote files: reading, writing, editing, finding and copying them.
//!
//! The host runs the small POSIX scripts in `sh/`, so nothing here needs SFTP. Whatever takes
//! judgement, such as matching, editing and unpacking, is done on this side, on bytes. No file is
//! replaced until all of its new content has arrived and been checked.

mod diff;
pub mod edit;
mod fault;
pub mod find;
mod job;
pub mod read;
mod replace;
mod script;
mod sum;
pub mod transfer;
mod turn;
pub mod write;

/// A name for a file that is not in place yet. `sweep` in `sh/functions.sh` knows this shape.
fn temp_name() -> String {
    format!(".towline-{}.tmp", crate::api::random_word(12))
}
