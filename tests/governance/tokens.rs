use serde_json::{Value, json};

use crate::support::server::{Api, Server, eventually, send};

fn holder(server: &Server, answer: &Value) -> Api {
    server.with_token(answer["token"].as_str().unwrap())
}

#[test]
fn a_token_works_as_a_bearer_and_as_a_basic_password() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    let bare = || server.http.get(format!("{}/me", server.url));
    for name in ["ada", "", "anything"] {
        assert_eq!(send(bare().basic_auth(name, Some(&ada.token))).expect(200).json()["name"], "ada");
    }
    send(bare().basic_auth(&ada.token, Some("wrong"))).refuses(401, "unauthorized", "not valid");
    send(bare().header("authorization", "Basic ===")).refuses(401, "unauthorized", "not valid");
    let refused = send(bare()).expect(401);
    assert_eq!(
        Vec::from_iter(refused.headers.get_all("www-authenticate")),
        ["Bearer", "Basic realm=\"bdpl\""]
    );
    assert!(
        !server.get("/users").text.contains(&ada.token[21..]) && !server.get("/users").text.contains("hash")
    );
}

#[test]
fn a_token_ends_when_it_expires_and_so_does_its_connection() {
    let server = Server::start("");
    let ada = server.add_user_with(json!({ "name": "ada", "expires": "PT2S" }));
    server.grant("ada S read");
    let live = ada.follow("/streams/S/events", None).unwrap();
    eventually("the token to expire", || (ada.get("/me").status == 401).then_some(()));
    ada.get("/me").refuses(401, "unauthorized", "has expired");
    server.publish(&crate::numbered("S", [1]));
    assert!(matches!(&Vec::from_iter(live)[..], [(_, last)] if last.contains("has expired")));
    for expires in ["2020-01-01T00:00:00Z", "soon", "-PT1S"] {
        server.send_json("POST", "/users/ada/tokens", json!({ "expires": expires })).refuses(
            400,
            "bad-request",
            "expire",
        );
    }
}

#[test]
fn no_token_gets_one_that_outlasts_it() {
    let server = Server::start("");
    let ada = server.add_user_with(json!({ "name": "ada", "expires": "PT1H", "label": "laptop" }));
    let first = ada.get("/me").json()["tokens"][0].clone();
    assert_eq!(
        ada.send_json("POST", "/users/ada/tokens", json!({ "expires": "P100D" })).json()["expires"],
        first["expires"]
    );
    let next = ada
        .send_json("POST", &format!("/tokens/{}/rotate", first["id"].as_str().unwrap()), json!({}))
        .expect(201)
        .json();
    assert_eq!((&next["expires"], &next["label"]), (&first["expires"], &json!("laptop")));
}

#[test]
fn a_rotated_token_lasts_for_its_grace() {
    let server = Server::start("");
    let first = server.add_user("ada");
    let rotate = |old: &Api, body| {
        holder(
            &server,
            &server
                .send_json("POST", &format!("/tokens/{}/rotate", &old.token[5..21]), body)
                .expect(201)
                .json(),
        )
    };
    let second = rotate(&first, json!({ "grace": "PT1H" }));
    let third = rotate(&second, json!({}));
    assert_eq!([&first, &second, &third].map(|user| user.get("/me").status), [200, 401, 200]);
    third.delete(&format!("/tokens/{}", &first.token[5..21])).expect(204);
    first.get("/me").expect(401);
    server.put("/users/ada", json!({ "disabled": true })).expect(200);
    third.get("/me").refuses(401, "unauthorized", "disabled");
    server.put("/users/ada", json!({ "disabled": false })).expect(200);
    third.get("/me").expect(200);
}
