//! The two messages that a SCRAM client sends. Extensions are passed over, but they are signed with the rest.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::auth::LoginError::{self, Malformed};

/// `n,[a=NAME],n=NAME,r=NONCE[,EXTENSIONS]`
#[derive(Debug, PartialEq)]
pub struct ClientFirst<'a> {
    /// Up to the second comma, and with it.
    pub header: &'a str,
    /// The rest.
    pub bare: &'a str,
    pub name: String,
    pub nonce: &'a str,
}

/// `c=HEADER,r=NONCE[,EXTENSIONS],p=PROOF`
#[derive(Debug, PartialEq)]
pub struct ClientFinal<'a> {
    pub binding: Vec<u8>,
    pub nonce: &'a str,
    pub without_proof: &'a str,
    pub proof: Vec<u8>,
}

impl ClientFirst<'_> {
    pub fn parse(message: &str) -> Result<ClientFirst<'_>, LoginError> {
        let mut parts = message.splitn(3, ',');
        let (Some("n" | "y"), Some(acting_as), Some(bare)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(Malformed("it must start with \"n,\"; channel binding is not supported"));
        };
        let mut attributes = bare.split(',');
        let name = unescape(value(attributes.next(), "n=").ok_or(Malformed("it has no name"))?)?;
        let nonce = value(attributes.next(), "r=").ok_or(Malformed("it has no nonce"))?;
        if !acting_as.is_empty() && value(Some(acting_as), "a=").map(unescape).transpose()?.as_ref() != Some(&name) {
            return Err(Malformed("a user cannot act as another"));
        }
        if attributes.any(|extension| extension == "tokenauth=true") {
            return Err(Malformed("delegation tokens are not supported"));
        }
        Ok(ClientFirst { header: &message[..message.len() - bare.len()], bare, name, nonce })
    }
}

impl ClientFinal<'_> {
    pub fn parse(message: &str) -> Result<ClientFinal<'_>, LoginError> {
        let decode = |text| BASE64.decode(text).map_err(|_| Malformed("a value is not Base64"));
        let (without_proof, proof) = message.rsplit_once(",p=").ok_or(Malformed("it has no proof"))?;
        let mut attributes = without_proof.split(',');
        let binding = decode(value(attributes.next(), "c=").ok_or(Malformed("it does not repeat the header"))?)?;
        let nonce = value(attributes.next(), "r=").ok_or(Malformed("it has no nonce"))?;
        Ok(ClientFinal { binding, nonce, without_proof, proof: decode(proof)? })
    }
}

fn value<'a>(attribute: Option<&'a str>, key: &str) -> Option<&'a str> {
    attribute?.strip_prefix(key).filter(|value| !value.is_empty())
}

fn unescape(name: &str) -> Result<String, LoginError> {
    let mut pieces = name.split('=');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_at_checked(2) {
            Some(("2C", rest)) => plain.extend([",", rest]),
            Some(("3D", rest)) => plain.extend(["=", rest]),
            _ => return Err(Malformed("a name writes = as =3D, and a comma as =2C")),
        }
    }
    Ok(plain)
}
