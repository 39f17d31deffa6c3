//! SaslHandshake and SaslAuthenticate.

use bytes::Bytes;

use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct SaslHandshakeRequest {
        mechanism: String,
    }

    struct SaslHandshakeResponse {
        error: ErrorCode,
        mechanisms: Vec<String>,
    }

    struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    struct SaslAuthenticateResponse {
        error: ErrorCode,
        error_message: Option<String>,
        auth_bytes: Bytes,
        /// 0 says that the client never has to authenticate again.
        session_lifetime_ms: i64 [1..],
    }
}
