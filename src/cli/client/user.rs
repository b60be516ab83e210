//! `bdpl user`.

use std::io::Write;

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::connection::Client;
use super::print::{print_json, print_table};
use crate::cli::failure::Failure;
use crate::cli::limits::{LimitError, parse_amount};

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Make a user, and print its first token
    #[command(alias = "create")]
    Add {
        name: String,
        #[command(flatten)]
        fields: Fields,
        /// When the token ends: a duration such as P90D, or a time [default: never]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
        /// It signs in with the issuer's JWTs, and gets no token
        #[arg(long, conflicts_with = "expires")]
        oidc: bool,
    },
    /// List the users
    #[command(alias = "ls")]
    List,
    /// Show a user as JSON, with the ids of its tokens
    Show {
        /// [default: the one whose token is given]
        name: Option<String>,
    },
    /// Change a user. What is not given stays as it is
    Set {
        name: String,
        #[command(flatten)]
        fields: Fields,
        /// Refuse its tokens, and take all its permissions for now
        #[arg(long)]
        disable: bool,
        #[arg(long, conflicts_with = "disable")]
        enable: bool,
    },
    /// Remove a user, with its tokens, rules, queries and subscriptions. Its streams stay
    #[command(aliases = ["rm", "delete"])]
    Remove { name: String },
    /// Print one more token for a user
    Token {
        name: String,
        /// A duration such as P90D, or a time [default: never]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
        /// What it is for
        #[arg(long)]
        label: Option<String>,
    },
    /// Print a new token in the place of an old one
    Rotate {
        /// The old one's id [default: that of the token that is given]
        id: Option<String>,
        /// For how long the old one still works, as in PT1H [default: not at all]
        #[arg(long, value_name = "DURATION")]
        grace: Option<String>,
    },
    /// Revoke a token, or all of a user's
    RevokeToken {
        #[arg(required_unless_present = "all_of")]
        id: Option<String>,
        #[arg(long, value_name = "NAME", conflicts_with = "id")]
        all_of: Option<String>,
    },
}

#[derive(Debug, Args)]
struct Fields {
    /// All its groups, each a name or an IRI. Members of `administrators` may do everything
    #[arg(long, alias = "group", value_name = "GROUPS", value_delimiter = ',')]
    groups: Option<Vec<String>>,
    /// All its classes, each a name or an IRI
    #[arg(long, alias = "class", value_name = "CLASSES", value_delimiter = ',')]
    classes: Option<Vec<String>>,
    /// An IRI of its own, such as a WebID
    #[arg(long, value_name = "IRI")]
    agent: Option<String>,
    /// Its own rate, queries, subscriptions, streams or state, as in rate=100 or state=50GB. With no number, the server's again
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = parse_quota)]
    quota: Vec<(String, Option<u64>)>,
}

#[derive(Debug, thiserror::Error)]
enum QuotaError {
    #[error("expected rate, queries, subscriptions, streams or state, as in rate=100")]
    Name,
    #[error(transparent)]
    Number(#[from] LimitError),
}

fn parse_quota(text: &str) -> Result<(String, Option<u64>), QuotaError> {
    let Some((name @ ("rate" | "queries" | "subscriptions" | "streams" | "state"), number)) =
        text.split_once('=')
    else {
        return Err(QuotaError::Name);
    };
    let number = if number.is_empty() { None } else { Some(parse_amount(number)? as u64) };
    Ok((name.to_owned(), number))
}

impl Fields {
    /// The request's body, which also has the fields of `more` that are not null.
    fn into_body(self, mut more: Value) -> String {
        let list = |names: Option<Vec<String>>| {
            json!(names.map(|names| Vec::from_iter(names.into_iter().filter(|name| !name.is_empty()))))
        };
        let quota = Map::from_iter(self.quota.into_iter().map(|(name, number)| (name, json!(number))));
        more["groups"] = list(self.groups);
        more["classes"] = list(self.classes);
        more["agent"] = json!(self.agent);
        more["quota"] = quota.into();
        if let Some(fields) = more.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        more.to_string()
    }
}

pub(super) fn run(options: Options, client: &Client) -> Result<(), Failure> {
    let ask = |method, path: &[&str], body: String| client.json(client.request(method, path).body(body));
    let get = |path: &[&str]| client.json(client.request(Method::GET, path));
    let delete = |path: &[&str]| Ok(client.send(client.request(Method::DELETE, path)).map(drop)?);
    match options.action {
        Action::Add { name, fields, expires, oidc } => print_token(&ask(
            Method::POST,
            &["users"],
            fields.into_body(json!({ "name": name, "expires": expires, "oidc": oidc })),
        )?),
        Action::List => {
            print_table(&get(&["users"])?, &["name", "groups", "classes", "issuer_groups", "disabled"])
        }
        Action::Show { name } => {
            print_json(&name.map_or_else(|| get(&["me"]), |name| get(&["users", &name]))?)
        }
        Action::Set { name, fields, disable, enable } => {
            // A misspelt name must not make a user.
            get(&["users", &name])?;
            print_json(&ask(
                Method::PUT,
                &["users", &name],
                fields.into_body(json!({ "disabled": (disable || enable).then_some(disable) })),
            )?)
        }
        Action::Remove { name } => delete(&["users", &name]),
        Action::Token { name, expires, label } => print_token(&ask(
            Method::POST,
            &["users", &name, "tokens"],
            json!({ "expires": expires, "label": label }).to_string(),
        )?),
        Action::Rotate { id, grace } => {
            let id = id.map_or_else(
                || Ok::<_, Failure>(get(&["me"])?["token_id"].as_str().map(str::to_owned)),
                |id| Ok(Some(id)),
            )?;
            let id = id.ok_or_else(|| {
                Failure::input(
                    "the token that is given is no user's own: expected the id of the one to rotate",
                )
            })?;
            print_token(&ask(
                Method::POST,
                &["tokens", &id, "rotate"],
                json!({ "grace": grace }).to_string(),
            )?)
        }
        Action::RevokeToken { all_of: Some(name), .. } => delete(&["users", &name, "tokens"]),
        Action::RevokeToken { id, .. } => delete(&["tokens", &id.unwrap_or_default()]),
    }
}

/// Alone on its line, so that a script can take it.
fn print_token(answer: &Value) -> Result<(), Failure> {
    answer["token"]
        .as_str()
        .map_or(Ok(()), |token| writeln!(std::io::stdout(), "{token}").map_err(Failure::Output))
}
