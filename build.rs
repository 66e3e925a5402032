//! Links the release binary on Linux so that it starts quickly, since every command starts it anew: at a
//! fixed address, with nothing to relocate, and with the unwinder inside, so that only libc is loaded.

fn main() {
    let is = |name, value| std::env::var(name).is_ok_and(|set| set == value);
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // Elsewhere the unwinder needs more of libgcc.
        if is("CARGO_CFG_TARGET_ARCH", "x86_64") {
            println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
