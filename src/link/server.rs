//! What a server's version string tells about it.

/// Parts of the version strings of servers whose command line is no POSIX shell.
const NO_SHELL: [&str; 6] = ["Windows", "Cisco", "ROSSSH", "HUAWEI", "Comware", "RGOS"];

#[derive(Debug)]
pub struct Server {
    pub version: String,
}

impl Server {
    pub fn is_openssh(&self) -> bool {
        self.version.starts_with("OpenSSH")
    }

    pub fn is_dropbear(&self) -> bool {
        self.version.starts_with("dropbear")
    }

    /// Any other may be a gateway.
    pub fn is_ordinary(&self) -> bool {
        self.is_openssh() || self.is_dropbear()
    }

    /// When any command exits, these Dropbears also close channels that have no command yet, and then
    /// drop the link. A build that hides its version may be one.
    pub fn is_fragile(&self) -> bool {
        self.version == "dropbear" || ("dropbear_2022".."dropbear_2024.86").contains(&self.version.as_str())
    }

    pub fn has_no_shell(&self) -> bool {
        NO_SHELL.iter().any(|name| self.version.contains(name))
    }

    /// Dropbear drops the connection over a longer request, and Linux starts no shell with one.
    pub fn longest_request(&self) -> usize {
        if self.is_dropbear() { 8_900 } else { 120_000 }
    }
}
