//! `fatwood user`

use std::fmt::{self, Display};
use std::io::{Write, stdout};
use std::num::NonZeroU64;

use anyhow::{Result, bail};
use bytesize::ByteSize;

use super::credentials::{Misuse, new_password};
use super::remote::{Remote, in_path};
use crate::auth::{Quota, UserName};
use crate::http::{Added, IssuedKey, KeyOrder, KeyRow, NewUser, UserEdit, UserRow, Users, table};

#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user. Its password is asked for, or taken from FATWOOD_NEW_PASSWORD or standard input
    Add {
        /// Let it do everything. The first user always may, and from then on every client must sign in
        #[arg(long)]
        admin: bool,
        /// It signs in with a client certificate or an API key
        #[arg(long)]
        no_password: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Remove a user, with its API keys, ACLs and quota
    Remove(Target),
    /// Show the users, with their API keys and quotas
    List {
        /// Print JSON in place of tables
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        node: Remote,
    },
    /// Give a user a new password, which is taken as for `add`
    Password(Target),
    /// Make a user an admin
    Promote(Target),
    /// Make an admin a user whom the ACLs bind
    Demote(Target),
    /// Make and revoke API keys
    #[command(subcommand)]
    Key(Key),
    /// Limit the bytes that a user moves each second on each node. A rate that is left out is lifted
    Quota {
        /// Such as 10MiB
        #[arg(long, value_name = "SIZE", value_parser = rate)]
        produce: Option<NonZeroU64>,
        /// Likewise
        #[arg(long, value_name = "SIZE", value_parser = rate)]
        consume: Option<NonZeroU64>,
        /// The user, or '*' for each that has no rate of its own
        name: String,
        #[command(flatten)]
        node: Remote,
    },
}

#[derive(clap::Subcommand)]
pub enum Key {
    /// Print a new API key, which has its user's rights. It cannot be shown again
    Add {
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Revoke an API key
    Remove {
        /// As `fatwood user list` shows it
        id: String,
        #[command(flatten)]
        node: Remote,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The user
    name: UserName,

    #[command(flatten)]
    node: Remote,
}

impl User {
    pub fn run(self) -> Result<()> {
        let said = match self {
            User::Add { admin, no_password, target } => target.add(admin, no_password)?,
            User::Remove(target) => target.remove()?,
            User::List { json: true, node } => serde_json::to_string_pretty(&node.get::<Users>("users")?)?,
            User::List { json: false, node } => Listing(node.get("users")?).to_string(),
            User::Password(target) => {
                let password = Some(new_password(target.name.as_str())?);
                target.edit(UserEdit { password, admin: None }, "has a new password")?
            }
            User::Promote(target) => target.edit(UserEdit { password: None, admin: Some(true) }, "is an admin")?,
            User::Demote(target) => target.edit(UserEdit { password: None, admin: Some(false) }, "is no admin")?,
            User::Key(Key::Add { label, target }) => {
                let order = KeyOrder { label: label.unwrap_or_default() };
                target.node.post::<IssuedKey>(&format!("{}/keys", target.route()), &order)?.key
            }
            User::Key(Key::Remove { id, node }) => {
                node.discard(&format!("keys/{}", in_path(&id)))?;
                "The key is revoked.".to_owned()
            }
            User::Quota { produce, consume, name, node } => {
                let quota = Quota { producer_byte_rate: produce, consumer_byte_rate: consume };
                node.put(&format!("users/{}/quota", in_path(&name)), &quota)?;
                format!("The quota of {name} is {}.", if quota == Quota::default() { "lifted" } else { "set" })
            }
        };
        Ok(writeln!(stdout(), "{}", said.trim_end())?)
    }
}

impl Target {
    fn route(&self) -> String {
        format!("users/{}", in_path(self.name.as_str()))
    }

    fn add(self, admin: bool, no_password: bool) -> Result<String> {
        let Target { name, node } = self;
        let is_first = node.status()?.visitor.user.is_none();
        if is_first && no_password {
            bail!(Misuse("the first user needs a password, or no one might be able to sign in".to_owned()));
        }
        let password = (!no_password).then(|| new_password(name.as_str())).transpose()?;
        let Added { admin } = node.post("users", &NewUser { name: name.clone(), password, admin })?;
        let sequel = if is_first { " From now on every client must sign in." } else { "" };
        Ok(format!("Added the {} {name}.{sequel}", if admin { "admin" } else { "user" }))
    }

    fn remove(self) -> Result<String> {
        let is_last = self.node.get::<Users>("users")?.users.len() == 1;
        self.node.discard(&self.route())?;
        let sequel = " It was the last, so each node is now either open to all who can connect, or closed to all.";
        Ok(format!("Removed {}.{}", self.name, if is_last { sequel } else { "" }))
    }

    fn edit(self, edit: UserEdit, outcome: &str) -> Result<String> {
        self.node.patch(&self.route(), &edit)?;
        Ok(format!("User {} {outcome}.", self.name))
    }
}

struct Listing(Users);

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let users = &self.0.users;
        if users.is_empty() {
            return f.write_str("There are no users, so whoever can connect may do everything.");
        }
        let rate = |rate: Option<NonZeroU64>| rate.map_or(String::new(), |it| format!("{}/s", ByteSize(it.get())));
        let user = |UserRow { name, admin, has_password, quota, .. }: &UserRow| {
            let (role, password) = (if *admin { "admin" } else { "user" }, if *has_password { "yes" } else { "no" });
            let (produce, consume) = (rate(quota.producer_byte_rate), rate(quota.consumer_byte_rate));
            [name.to_string(), role.to_owned(), password.to_owned(), produce, consume]
        };
        table(f, ["USER", "ROLE", "PASSWORD", "PRODUCE", "CONSUME"], users.iter().map(user))?;
        let keys = users.iter().flat_map(|user| user.keys.iter().map(move |key| (&user.name, key)));
        let key = |(user, KeyRow { id, label, created }): (&UserName, &KeyRow)| {
            [id.to_string(), user.to_string(), created.clone(), label.clone()]
        };
        table(f, ["KEY", "USER", "CREATED", "LABEL"], keys.map(key))
    }
}

fn rate(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(text.parse::<ByteSize>()?.as_u64()).ok_or_else(|| "a rate is above 0".to_owned())
}
