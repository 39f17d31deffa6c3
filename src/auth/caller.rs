//! Signs in the sender of an HTTP or gRPC request, by its `authorization` header or its certificate.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Auth, LoginError, Pass};
use crate::cluster::MetadataError;
use crate::port::Caller;

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error(
        "sign in with a password, an API key or a client certificate; a command takes --user, FATWOOD_API_KEY or \
         --client-cert"
    )]
    Anonymous,
    #[error("the certificate is for {0:?}, who is not a user")]
    Stranger(String),
    #[error("this node takes only users, and there are none; restart it with --admin-password-file")]
    NoUsers,
    #[error(
        "this node has not reached a majority since it started, so it cannot tell who may do what; `fatwood status` \
         shows who is missing. If the majority is lost for good, see `fatwood cluster recover`"
    )]
    Stranded,
    #[error(transparent)]
    Metadata(MetadataError),
}

impl Auth {
    /// Gives a pass that is valid now. A node that has just started first catches up with the catalog.
    pub async fn sign_in(&self, caller: &Caller, authorization: Option<&[u8]>) -> Result<Pass, SignInError> {
        self.catch_up().await?;
        self.vet(self.identify(caller, authorization).await?, caller)
    }

    pub(super) async fn catch_up(&self) -> Result<(), SignInError> {
        if !self.is_ready() {
            self.0.metadata.sync().await.map_err(|error| match error {
                MetadataError::NoMajority => SignInError::Stranded,
                error => SignInError::Metadata(error),
            })?;
        }
        Ok(())
    }

    /// Gives a [provisional](Pass::provisional) pass, without waiting for a majority.
    pub async fn sign_in_provisionally(
        &self,
        caller: &Caller,
        authorization: Option<&[u8]>,
    ) -> Result<Pass, SignInError> {
        self.vet(self.identify(caller, authorization).await?.provisional(), caller)
    }

    /// The header beats the certificate, which may be a proxy's.
    async fn identify(&self, caller: &Caller, authorization: Option<&[u8]>) -> Result<Pass, LoginError> {
        match (authorization.filter(|_| self.has_users()), &caller.certified) {
            (Some(header), _) => self.header(header, caller.address).await,
            (None, Some(name)) => Ok(self.certificate(name, caller.address)),
            (None, None) => Ok(self.anonymous(caller.address)),
        }
    }

    async fn header(&self, header: &[u8], client: IpAddr) -> Result<Pass, LoginError> {
        let words = str::from_utf8(header).ok().and_then(|text| text.split_once(' '));
        let (scheme, token) = words.ok_or(LoginError::Refused)?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return self.key(token.trim(), client);
        }
        let pair = BASE64_STANDARD.decode(token.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
        match pair.as_deref().and_then(|pair| str::from_utf8(pair).ok()?.split_once(':')) {
            // The only way in which a browser can send a key.
            Some(("", key)) => self.key(key, client),
            Some((name, password)) => self.password(name, password, client).await,
            None => Err(LoginError::Refused),
        }
    }

    fn vet(&self, pass: Pass, caller: &Caller) -> Result<Pass, SignInError> {
        match &caller.certified {
            _ if pass.is_valid() => Ok(pass),
            _ if !self.has_users() => Err(SignInError::NoUsers),
            Some(name) => Err(SignInError::Stranger(name.clone())),
            None => Err(SignInError::Anonymous),
        }
    }
}
