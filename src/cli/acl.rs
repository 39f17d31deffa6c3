//! `fatwood acl`

use std::io::{Write, stdout};

use anyhow::{Result, bail};

use super::credentials::Misuse;
use super::remote::Remote;
use crate::auth::{self, AccessError, Host, Operation, Pattern, Permission, Principal, ResourceKind};
use crate::http::Acls;
use crate::manifest::Name;

#[derive(clap::Subcommand)]
pub enum Acl {
    /// Let a user do something, as in `fatwood acl grant billing read --topic orders --group billing`
    Grant(Rules),
    /// Take back what `grant` gave with the same arguments
    Revoke(Rules),
    /// Show every ACL
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        node: Remote,
    },
}

#[derive(clap::Args)]
pub struct Rules {
    /// The user, or '*' for every user
    #[arg(value_name = "USER", value_parser = principal)]
    principal: Principal,

    /// With commas between them: read, write, describe, create, delete, alter, describe_configs, alter_configs or all
    #[arg(required = true, value_delimiter = ',')]
    operations: Vec<Operation>,

    /// Only for clients at this IP address
    #[arg(long, default_value = "*", value_name = "ADDRESS")]
    host: Host,

    /// Forbid it, whatever other ACLs allow
    #[arg(long)]
    deny: bool,

    #[command(flatten)]
    resources: Resources,

    #[command(flatten)]
    node: Remote,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Resources {
    /// On this topic. A * at the end of a name stands for any text. It can be repeated, like the next two
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,

    /// On this consumer group
    #[arg(long, value_name = "ID")]
    group: Vec<String>,

    /// On this transactional id
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,

    /// On the cluster
    #[arg(long)]
    cluster: bool,
}

impl Acl {
    pub fn run(self) -> Result<()> {
        match self {
            Acl::Grant(rules) => {
                rules.resources.topic.iter().try_for_each(|pattern| check_topic(pattern))?;
                print("added: ", &rules.node.post("acls", &rules.acls())?)
            }
            Acl::Revoke(rules) => {
                let removed: Acls = rules.node.post("acls/revoke", &rules.acls())?;
                if removed.acls.is_empty() {
                    bail!("there is no such ACL; `fatwood acl list` shows them");
                }
                print("removed: ", &removed)
            }
            Acl::List { json: false, node } => print("", &node.get("acls")?),
            Acl::List { json: true, node } => {
                Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(&node.get::<Acls>("acls")?)?)?)
            }
        }
    }
}

impl Rules {
    /// Each operation on each resource.
    fn acls(&self) -> Acls {
        let Resources { topic, group, transactional_id, cluster } = &self.resources;
        let cluster = Vec::from_iter(cluster.then(|| auth::Acl::CLUSTER.to_owned()));
        let kinds = [ResourceKind::Topic, ResourceKind::Group, ResourceKind::TransactionalId, ResourceKind::Cluster];
        let (permission, mut acls) = (if self.deny { Permission::Deny } else { Permission::Allow }, Vec::new());
        for (resource, names) in kinds.into_iter().zip([topic, group, transactional_id, &cluster]) {
            for name in names {
                let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
                acls.extend(self.operations.iter().map(|&operation| auth::Acl {
                    resource,
                    name: prefix.unwrap_or(name).to_owned(),
                    pattern: if prefix.is_some() { Pattern::Prefixed } else { Pattern::Literal },
                    principal: self.principal.clone(),
                    host: self.host,
                    operation,
                    permission,
                }));
            }
        }
        Acls { acls }
    }
}

fn print(lead: &str, Acls { acls }: &Acls) -> Result<()> {
    Ok(acls.iter().try_for_each(|acl| writeln!(stdout(), "{lead}{acl}"))?)
}

fn check_topic(pattern: &str) -> Result<(), Misuse> {
    let name = pattern.strip_suffix('*').map_or_else(|| pattern.to_owned(), |prefix| format!("{prefix}x"));
    let advice = "give each its own --topic, and put a * only at the end";
    name.parse::<Name>().map(drop).map_err(|_| Misuse(format!("no topic can match {pattern:?}; {advice}")))
}

fn principal(text: &str) -> Result<Principal, AccessError> {
    format!("User:{}", text.strip_prefix("User:").unwrap_or(text)).parse()
}
