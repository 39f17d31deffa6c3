//! The W3C headers by which a record belongs to a trace.

use fatwood_storage::batch::Header;
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};

pub const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// As much as the standard asks to be carried. Every span holds a copy.
const TRACESTATE_BYTES_MAX: usize = 512;

#[derive(Debug, PartialEq)]
pub(super) enum Parent {
    Absent,
    Invalid,
    Valid(SpanContext),
}

impl Parent {
    /// Of repeated headers the last counts, as in Kafka's clients.
    pub fn of(headers: &[Header]) -> Parent {
        let last = |name| headers.iter().rfind(|header| header.key == name);
        let Some(header) = last(TRACEPARENT) else { return Parent::Absent };
        let Some((trace, span, flags)) = text(header).and_then(parse) else { return Parent::Invalid };
        let state = last(TRACESTATE).and_then(text).filter(|state| state.len() <= TRACESTATE_BYTES_MAX);
        let state: TraceState = state.and_then(|state| state.parse().ok()).unwrap_or_default();
        Parent::Valid(SpanContext::new(trace, span, flags, true, state))
    }
}

pub(super) fn traceparent(span: &SpanContext) -> String {
    format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags())
}

fn text(header: &Header) -> Option<&str> {
    str::from_utf8(header.value.as_ref()?).ok()
}

/// Stricter than the SDK's reader, which takes ids of any length and so would join traces that do not exist.
fn parse(traceparent: &str) -> Option<(TraceId, SpanId, TraceFlags)> {
    let mut fields = traceparent.trim_matches([' ', '\t']).split('-');
    let mut hex = |digits| {
        let is_hex = |field: &str| field.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(fields.next().filter(|field| field.len() == digits && is_hex(field))?, 16).ok()
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // Later versions may add fields.
    let is_whole = if version == 0 { fields.next().is_none() } else { version != 0xff };
    (is_whole && trace != 0 && span != 0).then(|| (trace.into(), (span as u64).into(), TraceFlags::new(flags as u8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7";

    fn parent(headers: &[(&'static str, &str)]) -> Parent {
        let header =
            |&(key, value): &(&'static str, &str)| Header { key: key.into(), value: Some(value.to_owned().into()) };
        Parent::of(&Vec::from_iter(headers.iter().map(header)))
    }

    #[test]
    fn the_last_traceparent_counts_and_only_a_sound_tracestate_goes_with_it() {
        let (valid, long) = (format!("00-{IDS}-01"), format!("a={0},b={0},c={0}", "x".repeat(200)));
        for (state, kept) in [("a=1,b=2", "a=1,b=2"), ("no pairs", ""), (&long, "")] {
            let found = parent(&[(TRACEPARENT, "older"), (TRACEPARENT, &valid), (TRACESTATE, state)]);
            let Parent::Valid(span) = found else { panic!("{found:?}") };
            assert_eq!([traceparent(&span), span.trace_state().header()], [&valid, kept]);
        }
        assert!(matches!(parent(&[(TRACEPARENT, &format!("01-{IDS}-00-more"))]), Parent::Valid(_)));
        assert_eq!(parent(&[(TRACESTATE, "a=1")]), Parent::Absent);
    }

    #[test]
    fn what_the_standard_rules_out_is_invalid() {
        for wrong in [
            String::new(),
            "00-1-2-01".to_owned(),
            format!("00-{IDS}"),
            format!("00-{IDS}-+1"),
            format!("00-{IDS}-01-more"),
            format!("ff-{IDS}-01"),
            format!("00-{}-01", IDS.to_uppercase()),
            format!("00-{:032}-{:016}-01", 0, 1),
            format!("00-{:032}-{:016}-01", 1, 0),
        ] {
            assert_eq!(parent(&[(TRACEPARENT, &wrong)]), Parent::Invalid, "{wrong}");
        }
        assert_eq!(Parent::of(&[Header { key: TRACEPARENT.into(), value: None }]), Parent::Invalid);
    }
}
