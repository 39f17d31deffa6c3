//! SaslHandshake, SaslAuthenticate.

use crate::kafka::wire::messages;

messages! {
    struct SaslHandshakeRequest { unwritten: i8, }

    struct SaslHandshakeResponse { unwritten: i8, }

    struct SaslAuthenticateRequest { unwritten: i8, }

    struct SaslAuthenticateResponse { unwritten: i8, }
}
