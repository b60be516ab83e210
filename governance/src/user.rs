use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::agent::{CLASSES, GROUPS, USERS};
use crate::{ADMIN, Agent, Refusal, Token};

/// A user, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// An IRI of its own, such as a WebID, beside the one that follows from its name.
    pub agent: Option<String>,
    /// Names or IRIs.
    pub groups: Vec<String>,
    pub classes: Vec<String>,
    /// A disabled user has no permissions, and the user's tokens are refused.
    pub disabled: bool,
    pub quota: Quota,
    pub tokens: Vec<Token>,
    /// If it signs in with the issuer's JWTs.
    pub oidc: Option<FromIssuer>,
}

/// What is not set is the server's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Events a second.
    pub rate: Option<u64>,
    pub queries: Option<u64>,
    pub subscriptions: Option<u64>,
    /// The streams and static graphs that it has made.
    pub streams: Option<u64>,
    /// The bytes of the state of its queries.
    pub state: Option<u64>,
}

/// Times are in seconds since the epoch, as in a JWT.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FromIssuer {
    /// The groups are stored, since the user's standing queries need them while the user is not signed in.
    pub groups: Vec<String>,
    /// When the JWT that the groups are from was issued.
    pub issued: i64,
    /// JWTs that were issued up to here are refused.
    pub revoked_through: Option<i64>,
}

const LONGEST_NAME: usize = 200;
const MAX_GROUPS: usize = 1000;

impl Quota {
    pub fn or(self, usual: Self) -> Self {
        Self {
            rate: self.rate.or(usual.rate),
            queries: self.queries.or(usual.queries),
            subscriptions: self.subscriptions.or(usual.subscriptions),
            streams: self.streams.or(usual.streams),
            state: self.state.or(usual.state),
        }
    }
}

impl User {
    pub fn agent_of(&self, name: &str) -> Agent {
        self.own_agent().unwrap_or_else(|| Agent::named(USERS, name))
    }

    pub(crate) fn own_agent(&self) -> Option<Agent> {
        Agent::from_iri(self.agent.as_deref()?).ok()
    }

    pub(crate) fn class_agents(&self) -> impl Iterator<Item = Agent> {
        self.classes.iter().map(|class| Agent::within(CLASSES, class))
    }

    /// The agents that a rule may name the user by.
    pub(crate) fn agents(&self, name: &str) -> Vec<Agent> {
        let given = self.groups.iter().map(|group| Agent::within(GROUPS, group));
        // What an issuer says is never taken for an IRI, which might be another user's.
        let claimed = self.oidc.iter().flat_map(|oidc| &oidc.groups).map(|group| Agent::named(GROUPS, group));
        let own = [Agent::named(USERS, name), Agent::everyone()].into_iter().chain(self.own_agent());
        own.chain(given).chain(claimed).chain(self.class_agents()).collect()
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), Refusal> {
        let invalid = |detail: String| Err(Refusal::Invalid(detail));
        let is_odd =
            |text: &str, longest| text.is_empty() || text.len() > longest || text.contains(char::is_control);
        let is_plain = |letter: char| letter.is_alphanumeric() || "._-@+".contains(letter);
        if is_odd(name, LONGEST_NAME)
            || name.trim_matches('.').is_empty()
            || !(self.oidc.is_some() || name.chars().all(is_plain))
        {
            return invalid(format!(
                "expected a user's name of 1 to {LONGEST_NAME} letters, digits and . _ - @ +"
            ));
        }
        if [ADMIN, "everyone"].contains(&name) {
            return Err(Refusal::Taken(format!("an agent `{name}`")));
        }
        let claimed = self.oidc.iter().flat_map(|oidc| &oidc.groups);
        let mut sets = self.groups.iter().chain(&self.classes).chain(claimed);
        if sets.clone().count() > MAX_GROUPS || sets.any(|set| is_odd(set, 2048)) {
            return invalid(format!(
                "expected at most {MAX_GROUPS} groups and classes, each a name or an IRI"
            ));
        }
        match self.agent.as_deref().map(Agent::from_iri).transpose()? {
            Some(agent) if agent.iri().starts_with("urn:bdpl:") || agent == Agent::everyone() => {
                invalid(format!("<{}> cannot be a user's own IRI", agent.iri()))
            }
            _ => Ok(()),
        }
    }
}
