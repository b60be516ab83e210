//! JWTs, signed with keys that are made here.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, Mac};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::support::proxy::response;
use crate::support::server::{Api, Server, eventually};
use crate::{assert_suspended, copy_of};

const ISSUER: &str = "https://issuer.invalid";

struct Key(KeyPair, &'static str);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(), id)
    }

    fn set(&self) -> String {
        let [x, y] = [1..33, 33..65].map(|part| BASE64.encode(&self.0.public_key_raw()[part]));
        json!({ "keys": [{ "kty": "EC", "crv": "P-256", "use": "sig", "kid": self.1, "x": x, "y": y }] })
            .to_string()
    }

    fn sign(&self, server: &Server, claims: Value) -> Api {
        let text = signed_part(json!({ "alg": "ES256", "kid": self.1 }), &with_usual(claims));
        // From DER's two integers to 32 bytes of each.
        let der = self.0.sign(text.as_bytes()).unwrap();
        let (r, rest) = der[4..].split_at(der[3].into());
        let fixed = [r, &rest[2..]].map(|number| [&[0; 32], number].concat()[number.len()..].to_vec());
        server.with_token(&format!("{text}.{}", BASE64.encode(fixed.concat())))
    }
}

fn signed_part(header: Value, claims: &Value) -> String {
    [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// `null` takes a claim out.
fn with_usual(claims: Value) -> Value {
    let mut all =
        json!({ "iss": ISSUER, "aud": "bdpl", "sub": "ada", "iat": now() - 100, "exp": now() + 3600 });
    all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
    all.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    all
}

fn trusting(key: &Key, more: &str) -> Server {
    let mut server = Server::new("--config bdpl.toml");
    server.folder.write("keys.json", key.set()).write(
        "bdpl.toml",
        format!("[oidc]\nissuer = '{ISSUER}'\naudience = 'bdpl'\nkeys = 'keys.json'\n{more}"),
    );
    server.launch().unwrap();
    server
}

#[test]
fn a_claim_gives_groups_and_a_newer_jwt_takes_them_away() {
    let key = Key::new("one");
    let mut server = trusting(&key, "groups_claim = 'realm_access.roles'\nadministrators = 'ops'");
    server.grant("group:team S read");
    let with_roles = |server: &Server, age: u64, roles: Value| {
        key.sign(server, json!({ "iat": now() - age, "realm_access": { "roles": roles } }))
    };
    let first = with_roles(&server, 100, json!(["team", "administrators"]));
    first.register("copy", &copy_of("S")).expect(201);
    first.get("/users").expect(403);
    server.crash_and_restart();
    assert_eq!(server.settled()[0]["state"], "running");

    with_roles(&server, 50, json!([])).get("/streams/S/events").expect(403);
    assert_suspended(&server, &server, "copy", "`ada` has no `subscribe`");
    server.with_token(&first.token).get("/streams/S/events").expect(403);
    with_roles(&server, 10, json!("ops")).get("/users").expect(200);
    server.delete("/users/ada/tokens").expect(204);
    with_roles(&server, 5, json!([])).get("/me").refuses(401, "unauthorized", "revoked");
}

#[test]
fn an_old_jwt_brings_back_neither_a_group_nor_a_removed_user() {
    let key = Key::new("one");
    let mut server = trusting(&key, "administrators = 'ops'");
    let status = |server: &Server, age: i64, groups| {
        key.sign(server, json!({ "iat": now() as i64 - age, "groups": groups })).get("/users").status
    };
    assert_eq!(
        [(300, "team"), (100, "team"), (200, "ops"), (50, "ops")]
            .map(|(age, group)| status(&server, age, group)),
        [403, 403, 403, 200]
    );
    server.delete("/users/ada").expect(204);
    server.crash_and_restart();
    assert_eq!(
        [status(&server, 50, "ops"), status(&server, -5, "team"), status(&server, 50, "ops")],
        [401, 403, 401]
    );

    key.sign(&server, json!({ "sub": "team" })).get("/me").expect(200);
    server.send_json("POST", "/permissions", crate::support::users::rule_of("team S read")).refuses(
        400,
        "bad-request",
        "both a group and a user",
    );
}

#[test]
fn a_jwt_that_is_wrong_in_any_way_is_refused() {
    let key = Key::new("one");
    let server = trusting(&key, "");
    server.add_user("local");
    for (claims, words) in [
        (json!({ "exp": now() - 5 }), "expired"),
        (json!({ "exp": null }), "no `exp`"),
        (json!({ "nbf": now() + 3000 }), "`nbf`"),
        (json!({ "iss": "https://other.invalid" }), "`iss`"),
        (json!({ "aud": ["other"] }), "`aud`"),
        (json!({ "iat": null }), "no `iat`"),
        (json!({ "aud": null }), "`aud`"),
        (json!({ "sub": null }), "no `sub`"),
        (json!({ "sub": "local" }), "of this server's own"),
        (json!({ "sub": "admin" }), "will not do"),
    ] {
        key.sign(&server, claims).get("/me").refuses(401, "unauthorized", words);
    }
    let claims = with_usual(json!({}));
    let (unsigned, text) = (
        signed_part(json!({ "alg": "none" }), &claims) + ".",
        signed_part(json!({ "alg": "HS256" }), &claims),
    );
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.0.public_key_raw()).unwrap().chain_update(&text);
    let by_hmac = format!("{text}.{}", BASE64.encode(mac.finalize().into_bytes()));
    for token in [unsigned, by_hmac, Key::new("one").sign(&server, json!({})).token, "ey.".to_owned()] {
        server.with_token(&token).get("/me").refuses(401, "unauthorized", "not valid");
    }
    assert_eq!(server.get("/users").json().as_array().unwrap().len(), 1);
    assert_eq!(
        key.sign(&server, json!({ "aud": ["other", "bdpl"] })).get("/me").expect(200).json()["name"],
        "ada"
    );
    let plain = Server::start("");
    key.sign(&plain, json!({})).get("/me").refuses(401, "unauthorized", "no [oidc] issuer");
}

#[test]
fn the_issuers_keys_are_discovered_and_may_change() {
    let (listener, keys) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(String::new())));
    let (issuer, served) = (format!("http://{}", listener.local_addr().unwrap()), keys.clone());
    let server =
        Server::configured(&format!("[oidc]\nissuer = '{issuer}'\naudience = 'bdpl'"), "").asked_alone();
    let document = json!({ "issuer": issuer, "jwks_uri": format!("{issuer}/keys") }).to_string();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: String = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = if head.contains("openid-configuration") {
                document.clone()
            } else {
                served.lock().unwrap().clone()
            };
            let _ = socket.write_all(response(200, "", &body).as_bytes());
        }
    });
    let [old, new] = ["old", "new"].map(Key::new);
    let status = |key: &Key| key.sign(&server, json!({ "iss": issuer })).get("/me").status;
    assert_eq!(status(&old), 503);
    assert!(server.log().contains("cannot get the issuer's keys: expected a JSON Web Key Set"));
    for key in [&old, &new] {
        *keys.lock().unwrap() = key.set();
        eventually("the key to be fetched", || (status(key) == 200).then_some(()));
    }
    assert_eq!(status(&old), 401);
}

#[test]
fn keys_that_cannot_be_trusted_or_read_stop_the_start() {
    for (setting, words) in [
        ("keys = 'http://issuer.invalid/keys'", "bdpl.toml:4:8: expected an https URL"),
        ("keys = 'bdpl.toml'", "expected a JSON Web Key Set"),
    ] {
        let mut server = Server::new("--config bdpl.toml");
        server
            .folder
            .write("bdpl.toml", format!("[oidc]\nissuer = '{ISSUER}'\naudience = 'bdpl'\n{setting}"));
        let log = server.launch().unwrap_err();
        assert!(log.contains(words), "{log}");
    }
}
