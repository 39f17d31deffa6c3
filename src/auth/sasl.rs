//! SASL's mechanisms, as steps over opaque messages.

use std::net::IpAddr;

use super::pass::Identity;
use super::scram::{self, Challenge, ClientFirst};
use super::{Auth, LoginError, Pass, ScramHash};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

/// A login that waits for the client's next message.
pub struct Exchange(State);

enum State {
    Begun(Mechanism),
    Challenged { name: String, hash: ScramHash, challenge: Box<Challenge> },
}

pub enum Step {
    Continue(Exchange),
    Done(Pass),
}

impl Mechanism {
    pub const ALL: [Mechanism; 3] =
        [Mechanism::Plain, Mechanism::Scram(ScramHash::Sha256), Mechanism::Scram(ScramHash::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(hash) => hash.name(),
        }
    }
}

impl Exchange {
    pub fn begin(mechanism: Mechanism) -> Exchange {
        Exchange(State::Begun(mechanism))
    }

    /// Gives the reply, and what follows it.
    pub async fn step(self, auth: &Auth, client: IpAddr, message: &[u8]) -> Result<(String, Step), LoginError> {
        let message = str::from_utf8(message).map_err(|_| LoginError::Malformed("it is not UTF-8"))?;
        match self.0 {
            State::Begun(Mechanism::Plain) => Ok((String::new(), Step::Done(plain(auth, client, message).await?))),
            State::Begun(Mechanism::Scram(hash)) => challenge(auth, hash, message),
            State::Challenged { name, hash, challenge } => {
                let (reply, access) = (challenge.finish(message), auth.access());
                // The password may have changed since the challenge.
                let user = access.users.get_key_value(name.as_str());
                let user = user.filter(|(_, user)| user.credentials.get(&hash) == Some(challenge.credential()));
                let identity = user.map(|(name, user)| Identity::Password(name.clone(), user.id));
                let identity = reply.as_ref().map_err(|&error| error).and(identity.ok_or(LoginError::Refused));
                let pass = auth.admit("scram", identity, client)?;
                Ok((reply?, Step::Done(pass)))
            }
        }
    }
}

async fn plain(auth: &Auth, client: IpAddr, message: &str) -> Result<Pass, LoginError> {
    match Vec::from_iter(message.splitn(3, '\0'))[..] {
        [acting_as, name, password] if acting_as.is_empty() || acting_as == name => {
            auth.password(name, password, client).await
        }
        [_, _, _] => Err(LoginError::Malformed("a user cannot act as another")),
        _ => Err(LoginError::Malformed("PLAIN has three parts, with a null byte between them")),
    }
}

fn challenge(auth: &Auth, hash: ScramHash, message: &str) -> Result<(String, Step), LoginError> {
    let (first, access) = (ClientFirst::parse(message)?, auth.access());
    if access.users.is_empty() {
        // The client would refuse a server that cannot prove that it knows the password.
        return Err(LoginError::NoUsers);
    }
    let decoy = scram::decoy(&access, hash, &first.name);
    let real = access.users.get(first.name.as_str()).and_then(|user| user.credentials.get(&hash));
    let own_nonce = format!("{:032x}", rand::random::<u128>());
    let (challenge, reply) = Challenge::new(hash, real.unwrap_or(&decoy).clone(), &first, &own_nonce);
    Ok((reply, Step::Continue(Exchange(State::Challenged { name: first.name, hash, challenge: Box::new(challenge) }))))
}
