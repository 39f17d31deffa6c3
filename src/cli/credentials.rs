//! Who a command says that it is, and whom it trusts. No secret is a flag, since others on the box can read those.

use std::io::{self, IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::kafka::client::Login;
use crate::node::Secret;
use crate::tls::{TlsError, Trust};

const HEADING: &str = "Credentials";
/// Far above the longest password that a node takes.
const INPUT_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// Sign in as this user. The password is in --password-file or FATWOOD_PASSWORD, or is asked for
    #[arg(long, help_heading = HEADING, env = "FATWOOD_USER", value_name = "NAME")]
    user: Option<String>,

    /// A file with that user's password
    #[arg(long, help_heading = HEADING, env = "FATWOOD_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// A file with an API key, which is used if there is no --user. FATWOOD_API_KEY can hold the key itself
    #[arg(long, help_heading = HEADING, env = "FATWOOD_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// The authority of the nodes' certificates [default: the system's authorities]
    #[arg(long, help_heading = HEADING, env = "FATWOOD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Sign in with this certificate
    #[arg(long, help_heading = HEADING, env = "FATWOOD_CLIENT_CERT", value_name = "FILE")]
    client_cert: Option<PathBuf>,

    /// Its private key [default: the one in the certificate's file]
    #[arg(long, help_heading = HEADING, env = "FATWOOD_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

/// The command line lacks something, which only showed once it had been parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

impl Credentials {
    /// It may ask at the terminal.
    pub fn login(&self) -> Result<Option<Login>> {
        let Some(user) = self.user.clone().filter(|user| !user.is_empty()) else {
            let key = secret(self.api_key_file.as_deref(), "FATWOOD_API_KEY")?;
            if key.is_none() && self.password_file.is_some() && !self.has_certificate() {
                return Err(Misuse("--password-file needs --user, to say whose password it is".to_owned()).into());
            }
            return Ok(key.map(|secret| Login { user: String::new(), secret }));
        };
        let lacking = || Misuse(format!("no password for {user:?}; set FATWOOD_PASSWORD, or give --password-file"));
        let secret = match secret(self.password_file.as_deref(), "FATWOOD_PASSWORD")? {
            Some(password) => password,
            None if io::stderr().is_terminal() => ask(&format!("Password of {user}: ")).map_err(|_| lacking())?,
            None => return Err(lacking().into()),
        };
        Ok(Some(Login { user, secret }))
    }

    pub fn has_certificate(&self) -> bool {
        self.client_cert.is_some()
    }

    pub fn trust(&self) -> Result<Trust, TlsError> {
        let identity = self.client_cert.as_deref().map(|own| (own, self.client_key.as_deref().unwrap_or(own)));
        Trust::read(self.ca_file.as_deref(), identity)
    }
}

/// The password that `user` is to have: from the variable, or else from standard input.
pub fn new_password(user: &str) -> Result<String> {
    if let Some(password) = secret(None, "FATWOOD_NEW_PASSWORD")? {
        return Ok(password);
    }
    let mut password = String::new();
    if stdin().is_terminal() {
        password = ask(&format!("New password for {user}: "))?;
        if ask("The same again: ")? != password {
            return Err(anyhow!("the two passwords differ"));
        }
    } else {
        stdin().take(INPUT_BYTES_MAX).read_to_string(&mut password)?;
    }
    let advice = "no password was given; put it on standard input or in FATWOOD_NEW_PASSWORD, or add --no-password";
    Ok(Secret::in_text(&password).ok_or_else(|| Misuse(advice.to_owned()))?.0)
}

fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    Ok(file.map(Secret::read).transpose()?.or_else(|| Secret::in_variable(variable)).map(|secret| secret.0))
}

fn ask(question: &str) -> io::Result<String> {
    rpassword::prompt_password(question)
}
