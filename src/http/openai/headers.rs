//! The HTTP headers that give a call's records their key and their headers.

use axum::http::HeaderMap;
use bytes::Bytes;
use fatwood_storage::batch::Header;

use crate::calls::{CallError, CallErrorKind};

/// Every record of a list has a copy of them.
const BYTES_MAX: usize = 8 << 10;
const HEADERS_MAX: usize = 64;

pub fn of_records(given: &HeaderMap) -> Result<(Option<Bytes>, Vec<Header>), CallError> {
    let invalid = |message: &str| Err(CallError::new(CallErrorKind::Invalid, message));
    let (mut key, mut headers, mut bytes) = (None, Vec::new(), 0);
    for (name, value) in given {
        let name = match (name.as_str(), name.as_str().strip_prefix("fatwood-header-")) {
            (_, Some(own)) if !own.is_empty() => Some(own),
            (trace @ ("traceparent" | "tracestate"), _) => Some(trace),
            ("fatwood-key", _) if key.is_some() => return invalid("give the header Fatwood-Key only once"),
            ("fatwood-key", _) => None,
            ("fatwood-priority", _) if value.to_str().is_ok_and(|text| text.parse::<i32>().is_ok()) => {
                Some("fatwood.priority")
            }
            ("fatwood-priority", _) => return invalid("the header Fatwood-Priority takes a whole number of 32 bits"),
            (unknown, _) if unknown.starts_with("fatwood-") => {
                let known = "Fatwood-Key, Fatwood-Priority and Fatwood-Header-NAME";
                return invalid(&format!("the header {unknown:.100} is not known; there are {known}"));
            }
            _ => continue,
        };
        bytes += name.map_or(0, str::len) + value.len();
        let value = Some(Bytes::copy_from_slice(value.as_bytes()));
        match name {
            Some(name) => headers.push(Header { key: name.to_owned().into(), value }),
            None => key = value,
        }
    }
    if bytes > BYTES_MAX || headers.len() > HEADERS_MAX {
        return invalid(&format!(
            "a call gives at most {HEADERS_MAX} headers, of {} KiB with the key",
            BYTES_MAX >> 10
        ));
    }
    Ok((key, headers))
}
