//! JWTs of an OpenID Connect issuer.

use bdpl_event::Time;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use crate::{ADMINISTRATORS, Policy, Refusal};

#[derive(Clone, Debug)]
pub struct Issuer {
    /// What `iss` must be, and what `aud` must have.
    pub name: String,
    pub audience: String,
    /// Each is a claim's name, or a path with dots.
    pub user_claim: String,
    pub groups_claim: String,
    /// The issuer's group whose members may do everything.
    pub administrators: Option<String>,
}

/// An issuer's public keys, each with its id.
#[derive(Clone, Default)]
pub struct KeySet(Vec<(Option<String>, DecodingKey)>);

/// What a valid JWT says.
#[derive(Clone, Debug)]
pub struct Identity {
    pub name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) issued: i64,
    pub expires: Time,
}

/// Its header is a JSON object in Base64.
pub fn is_jwt(token: &str) -> bool {
    token.starts_with("ey") && token.contains('.')
}

fn refusal(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unauthenticated(format!("this JWT is not valid: {cause}"))
}

impl KeySet {
    /// Keys that are not for checking signatures, or are no public ones, are passed over.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let set: Value =
            serde_json::from_slice(json).map_err(|error| format!("expected a JSON Web Key Set: {error}"))?;
        let usable = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let is_public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
            (is_public
                && key
                    .common
                    .public_key_use
                    .as_ref()
                    .is_none_or(|purpose| *purpose == PublicKeyUse::Signature))
            .then_some(())?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        };
        match Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(usable)) {
            keys if keys.is_empty() => {
                Err("expected `keys` with an RSA, EC or Ed25519 key for signatures".to_owned())
            }
            keys => Ok(Self(keys)),
        }
    }

    /// Whether a newer set might have the key that this one lacks.
    pub fn lacks_key_for(&self, token: &str) -> bool {
        jsonwebtoken::decode_header(token)
            .is_ok_and(|header| self.fitting(header.kid.as_ref()).next().is_none())
    }

    fn fitting(&self, id: Option<&String>) -> impl Iterator<Item = &DecodingKey> {
        self.0
            .iter()
            .filter(move |(own, _)| id.is_none() || own.is_none() || own.as_ref() == id)
            .map(|(_, key)| key)
    }
}

impl Issuer {
    pub fn verify(&self, token: &str, keys: &KeySet, now: Time) -> Result<Identity, Refusal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refusal("its header cannot be read"))?;
        // With these, a public key would serve as the secret.
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refusal("expected a signature by one of the issuer's keys, not an HMAC"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let mut cause = "none of the issuer's keys has signed it".to_owned();
        for key in keys.fitting(header.kid.as_ref()) {
            cause = match jsonwebtoken::decode::<Value>(token, key, &validation)
                .map_err(|error| error.into_kind())
            {
                Ok(decoded) => return self.identity(&decoded.claims, now),
                Err(ErrorKind::ExpiredSignature) => "it has expired".to_owned(),
                Err(ErrorKind::ImmatureSignature) => "its `nbf` has not come yet".to_owned(),
                Err(ErrorKind::InvalidIssuer) => format!("expected `{}` as its `iss`", self.name),
                Err(ErrorKind::InvalidAudience) => format!("expected `{}` in its `aud`", self.audience),
                Err(ErrorKind::MissingRequiredClaim(claim)) => format!("it has no `{claim}`"),
                Err(_) => continue,
            };
        }
        Err(refusal(cause))
    }

    fn identity(&self, claims: &Value, now: Time) -> Result<Identity, Refusal> {
        let claim = |path: &str| {
            claims.get(path).or_else(|| path.split('.').try_fold(claims, |within, name| within.get(name)))
        };
        let seconds = |name: &str| claims[name].as_f64().map(|seconds| seconds as i64);
        let name = claim(&self.user_claim).and_then(Value::as_str);
        let name = name.ok_or_else(|| refusal(format_args!("it has no `{}`", self.user_claim)))?;
        if self.user_claim == "email" && claims["email_verified"] == false {
            return Err(refusal("its `email` is not verified"));
        }
        let claimed: Vec<&str> = match claim(&self.groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).collect(),
            other => other.and_then(Value::as_str).into_iter().collect(),
        };
        let is_administrator = self.administrators.as_deref().is_some_and(|group| claimed.contains(&group));
        // An issuer's group that merely has that name must not make anyone an administrator.
        let groups = claimed.into_iter().filter(|group| *group != ADMINISTRATORS && !group.is_empty());
        let mut groups =
            Vec::from_iter(groups.chain(is_administrator.then_some(ADMINISTRATORS)).map(str::to_owned));
        groups.sort();
        groups.dedup();
        let expires = Time(i128::from(seconds("exp").unwrap_or(0)) * 1_000_000_000);
        let issued = seconds("iat").ok_or_else(|| refusal("it has no `iat`"))?;
        let identity = Identity { name: name.to_owned(), groups, issued, expires };
        if expires <= now { Err(refusal("it has expired")) } else { Ok(identity) }
    }
}

impl Identity {
    /// Whether the JWT still counts.
    pub fn check(&self, policy: &Policy, now: Time) -> Result<(), Refusal> {
        if self.expires <= now { Err(refusal("it has expired")) } else { self.has_news_for(policy).map(drop) }
    }

    /// Whether it is newer than the JWT that its user's groups are from. It fails if the policy refuses it.
    pub fn has_news_for(&self, policy: &Policy) -> Result<bool, Refusal> {
        match &policy.check_enabled(&self.name)?.oidc {
            None => Err(refusal(format_args!("`{}` is a user of this server's own", self.name))),
            Some(known) if known.revoked_through.is_some_and(|end| self.issued <= end) => {
                Err(refusal("it has been revoked"))
            }
            Some(known) => {
                Ok(self.issued > known.issued || (self.issued == known.issued && known.groups != self.groups))
            }
        }
    }
}
