use std::sync::Arc;

use bdpl_event::vocab;

use crate::Refusal;

/// The user whose token is in the data folder. No policy holds it, and it may do everything.
pub const ADMIN: &str = "admin";
/// The group whose members may do everything.
pub const ADMINISTRATORS: &str = "administrators";

pub(crate) const USERS: &str = "urn:bdpl:user:";
pub(crate) const GROUPS: &str = "urn:bdpl:group:";
pub(crate) const CLASSES: &str = "urn:bdpl:class:";
const EVERYONE: &str = "http://xmlns.com/foaf/0.1/Agent";
const AUTHENTICATED: &str = "http://www.w3.org/ns/auth/acl#AuthenticatedAgent";

const LONGEST_IRI: usize = 2048;

/// The IRI of a user, a group, a class, or everyone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Agent(pub(crate) Arc<str>);

impl Agent {
    /// Every user. A request with no token is no user's.
    pub fn everyone() -> Self {
        Self(EVERYONE.into())
    }

    pub fn from_iri(iri: &str) -> Result<Self, Refusal> {
        let bare = iri.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(iri);
        match oxrdf::NamedNodeRef::new(bare) {
            _ if bare.len() > LONGEST_IRI => {
                Err(Refusal::Invalid(format!("an agent's IRI may have at most {LONGEST_IRI} bytes")))
            }
            _ if [AUTHENTICATED, "foaf:Agent", "acl:AuthenticatedAgent"].contains(&bare) => {
                Ok(Self::everyone())
            }
            Ok(_) => Ok(Self(bare.into())),
            Err(cause) => Err(Refusal::Invalid(format!("the agent `{iri}` is no IRI: {cause}"))),
        }
    }

    pub fn iri(&self) -> &str {
        &self.0
    }

    pub(crate) fn named(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}{}", vocab::escape(name)).into())
    }

    /// A group or a class, by its name or its IRI.
    pub(crate) fn within(namespace: &str, name_or_iri: &str) -> Self {
        Self::from_iri(name_or_iri).unwrap_or_else(|_| Self::named(namespace, name_or_iri))
    }
}
