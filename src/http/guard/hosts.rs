//! The names by which a node is called, and who could make each lead to it.

use std::ffi::CStr;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// Endings that the public DNS does not give out.
const PRIVATE_DOMAINS: [&str; 8] = ["local", "localdomain", "internal", "svc", "home.arpa", "lan", "home", "corp"];

/// A name or an IP address: in lower case, and without brackets, a final dot or a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostName(String);

impl HostName {
    pub(super) fn in_header(host: &str) -> Option<HostName> {
        let with_port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        with_port.map_or(host, |(name, _)| name).parse().ok()
    }

    /// In full, and up to its first dot.
    pub(super) fn of_this_machine() -> Vec<HostName> {
        let mut buffer = [0_u8; 256];
        // SAFETY: the call writes no more than the length that it is given, which leaves the last byte zero.
        unsafe { libc::gethostname(buffer.as_mut_ptr().cast(), buffer.len() - 1) };
        let full = CStr::from_bytes_until_nul(&buffer).ok().and_then(|name| name.to_str().ok()).unwrap_or_default();
        full.split('.').take(1).chain([full]).filter_map(|name| name.parse().ok()).collect()
    }

    /// Whether a browser finds it without asking the DNS.
    pub(super) fn is_beyond_dns(&self) -> bool {
        self.0.parse::<IpAddr>().is_ok() || self.is_within("localhost")
    }

    /// Whether only the local network can say where it leads.
    pub(super) fn is_private(&self) -> bool {
        !self.0.contains('.') || PRIVATE_DOMAINS.iter().any(|domain| self.is_within(domain))
    }

    fn is_within(&self, domain: &str) -> bool {
        self.0.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }
}

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<HostName, String> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let name = bracketed.or(text.strip_suffix('.')).unwrap_or(text);
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_name = name.split('.').all(|label| !label.is_empty() && label.bytes().all(is_plain));
        if is_name || name.parse::<IpAddr>().is_ok() {
            Ok(HostName(name.to_ascii_lowercase()))
        } else {
            Err(format!("{text:?} is not a host name like \"fatwood.example.com\"; leave out any scheme and port"))
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
