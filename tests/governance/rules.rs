//! Agents and rules, as JSON and as Turtle.

use serde_json::json;

use crate::numbered;
use crate::support::server::{Api, Server, send};
use crate::support::users::rule_of;
use crate::support::with_prefixes;

fn turtle(user: &Api, method: &str, text: &str) -> crate::support::server::Answer {
    let prefixes = "PREFIX acl: <http://www.w3.org/ns/auth/acl#> PREFIX wsnt: <http://docs.oasis-open.org/wsn/b-2/> \
                    PREFIX foaf: <http://xmlns.com/foaf/0.1/> PREFIX sioc: <http://rdfs.org/sioc/ns#> ";
    send(
        user.request(method, "/permissions")
            .header("content-type", "text/turtle")
            .body(with_prefixes(&format!("{prefixes}{text}"))),
    )
}

#[test]
fn a_rule_reaches_a_user_by_name_iri_group_class_or_as_everyone() {
    let server = Server::start("");
    let added = server
        .send_json(
            "POST",
            "/users",
            json!({ "name": "ada", "groups": ["team"], "classes": ["http://example.org/Engineer"] }),
        )
        .expect(201)
        .json();
    let (ada, bob) = (server.with_token(added["token"].as_str().unwrap()), server.add_user("bob"));
    let agents = [
        "ada",
        added["agent"].as_str().unwrap(),
        "group:team",
        "team",
        "http://example.org/Engineer",
        "everyone",
        "http://xmlns.com/foaf/0.1/Agent",
    ];
    for (number, agent) in agents.iter().enumerate() {
        let statuses = || [&ada, &bob].map(|user| user.get("/streams/S/events").status);
        server.grant(&format!("{agent} http://streams.event-processing.org/ids/S read"));
        assert_eq!(statuses(), [200, if number < 5 { 403 } else { 200 }], "{agent}");
        server.revoke(&format!("{agent} S read"));
        assert_eq!(statuses(), [403, 403], "{agent}");
    }
}

#[test]
fn web_access_control_goes_in_and_comes_out() {
    let server = Server::start("");
    let ada = server.add_user_with(json!({ "name": "ada", "agent": "http://example.org/ada#me" }));
    let document = "[] a acl:Authorization ; acl:accessTo s:A, s:B\\#stream ; acl:agentGroup x:team ; acl:mode acl:Read, wsnt:Notify .
                    [] acl:accessTo s:C ; acl:agentClass foaf:Agent ; acl:mode wsnt:Subscribe .
                    [] acl:accessTo x:g ; acl:agentClass x:Engineer ; acl:mode acl:Write .
                    <http://example.org/ada#me> sioc:member_of x:team ; a x:Engineer .";
    turtle(&server, "POST", document).expect(201);
    turtle(&server, "POST", document).expect(200);
    ada.publish(&(numbered("A", [1]) + &numbered("B", [2])));
    ada.put_graph("g", "x:a x:p 1 .").expect(201);
    let rules = ada.get("/permissions").json();
    assert_eq!(
        rules[0],
        json!({ "agent": "http://example.org/Engineer", "graph": "http://example.org/g", "modes": ["write"] })
    );
    assert_eq!(rules[3], json!({ "agent": "everyone", "stream": "C", "modes": ["subscribe"] }));

    let given = send(server.request("GET", "/permissions").header("accept", "text/turtle")).expect(200).text;
    turtle(&server, "DELETE", &given).expect(204);
    assert_eq!(server.get("/permissions").json(), json!([]));
    server.send_json("POST", "/permissions", rules.clone()).expect(201);
    assert_eq!(ada.get("/permissions").json(), rules);
}

#[test]
fn whoever_makes_a_stream_may_share_it_and_nothing_else() {
    let server = Server::start("");
    let [ada, bob] = ["ada", "bob"].map(|name| server.add_user(name));
    ada.publish(&numbered("Own", [1]));
    assert_eq!(
        ada.get("/streams/Own").json()["modes"],
        json!(["subscribe", "read", "notify", "write", "control"])
    );
    ada.send_json("POST", "/permissions", json!([rule_of("bob Own read"), rule_of("bob Other read")]))
        .refuses(403, "forbidden", "`control`");
    bob.get("/streams/Own/events").expect(403);
    ada.grant("bob Own read");
    assert_eq!(bob.events("Own").len(), 1);
    assert_eq!(bob.get("/permissions").json(), json!([rule_of("bob Own read")]));
    turtle(&ada, "POST", "<urn:bdpl:user:ada> sioc:member_of <urn:bdpl:group:administrators> .").refuses(
        403,
        "forbidden",
        "only an administrator",
    );
    ada.delete("/permissions?agent=bob&stream=Own&modes=read").expect(204);
    bob.get("/streams/Own/events").expect(403);
}

#[test]
fn a_rule_that_would_not_do_what_it_says_is_refused() {
    let server = Server::start("");
    server.add_user("ada");
    server.grant("ada S read");
    for (body, words) in [
        (rule_of("nobody S read"), "there is no user `nobody`"),
        (rule_of("ada S raed"), "`raed` is no mode"),
        (rule_of("ada S"), "`modes`"),
        (rule_of("ada Audit notify"), "the server's own"),
        (rule_of("ada GraphChanges read"), "takes no rules"),
        (json!({ "agent": "ada", "stream": "S", "mode": "read" }), "unknown field `mode`"),
        (json!({ "agent": "ada", "modes": ["read"] }), "a `stream` or a `graph`"),
        (json!([]), "expected a rule"),
    ] {
        server.send_json("POST", "/permissions", body).refuses(400, "bad-request", words);
    }
    server.send_json("DELETE", "/permissions", rule_of("ada S subscribe")).refuses(
        404,
        "not-found",
        "a mode that includes them",
    );
    for (text, words) in [
        ("[] acl:accessTo s:S ; acl:mode acl:Read .", "has no acl:agent"),
        ("[] acl:accessTo s:S ; acl:agent x:a ; acl:mode acl:Append .", "is no mode"),
        (
            "[] acl:accessTo s:S ; acl:agent x:a ; acl:mode acl:Read ; acl:origin x:o .",
            "acl:origin is not supported",
        ),
        ("x:a x:p 1 .", "there is no rule"),
    ] {
        turtle(&server, "POST", text).refuses(400, "bad-request", words);
    }
    assert_eq!(turtle(&server, "POST", "\n[] acl:mode").refuses(400, "bad-syntax", "body:2")["line"], 2);
    for (name, status) in
        [("ada", 409), ("admin", 409), ("", 400), ("a b", 400), ("group:x", 400), ("..", 400)]
    {
        server.send_json("POST", "/users", json!({ "name": name })).expect(status);
    }
    assert_eq!(server.get("/permissions").json(), json!([rule_of("ada S read")]));
}
