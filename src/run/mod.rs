//! Running one command on a clean channel.
//!
//! A command runs at most once: only what provably never started is tried again. Its status comes
//! from a marker that its own shell printed, and is never guessed.

mod age;
mod clerk;
mod examine;
mod feed;
mod flight;
mod follow;
pub mod frame;
mod hello;
mod launch;
mod life;
mod pool;
mod remote;
pub mod script;
mod spec;
pub mod stop;

pub use clerk::Errand;
pub use examine::examine;
pub use feed::Input;
pub use remote::{Process, Remote, Runner};
pub use spec::{Enclosure, Spares, Spec, Work};
