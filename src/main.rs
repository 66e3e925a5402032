//! The entry point. Every command starts this program anew, so on Linux it does without Rust's own
//! start-up, which reads `/proc` to be able to name a stack overflow, and without the maths library.

#![cfg_attr(all(target_os = "linux", target_env = "gnu"), no_main)]

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn main() -> std::process::ExitCode {
    towline::cli::main(&std::env::args_os().collect::<Vec<_>>()).into()
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod lean {
    use std::io::Write;
    use std::os::fd::{AsRawFd, IntoRawFd};

    use rustix::fs::{Mode, OFlags};

    #[unsafe(no_mangle)]
    extern "C" fn main() -> libc::c_int {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        // A closed stream must not pass its number on to a socket.
        let null = || rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty()).ok();
        while null().filter(|null| null.as_raw_fd() <= 2).map(IntoRawFd::into_raw_fd).is_some() {}
        let status = towline::cli::main(&std::env::args_os().collect::<Vec<_>>());
        let _ = std::io::stdout().flush();
        // SAFETY: all that is skipped is the freeing of libraries' memory.
        unsafe { libc::_exit(status.into()) }
    }

    #[unsafe(no_mangle)]
    extern "C" fn log(x: f64) -> f64 {
        libm::log(x)
    }

    #[unsafe(no_mangle)]
    extern "C" fn pow(x: f64, y: f64) -> f64 {
        libm::pow(x, y)
    }
}
