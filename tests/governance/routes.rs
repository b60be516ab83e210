//! Every route, against every sort of caller.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::support::server::{Api, Receiver, Server, send};
use crate::support::soap::envelope;
use crate::support::{routes, timeline, with_prefixes};

/// Each of the five has that mode on the stream `S` and the graph `x:g`. `owner` may subscribe to `S`, and has the query
/// and the queue `secret`, the webhook `pushed`, a pull point, a registration, and a second token.
const USERS: [&str; 7] = ["stranger", "subscribe", "read", "notify", "write", "control", "owner"];

const ALL: &str = "stranger subscribe read notify write control owner";
const SEES: &str = "subscribe read owner";

/// A route; a request to it, and its body; the status for those who are let through, and for the other users; who is let
/// through, beside the administrator. `ME` stands for the caller's name. Where both get the same status, only those who
/// are let through get an answer with `secret` in it.
#[rustfmt::skip]
const ROWS: &[(&str, &str, &str, [u16; 2], &str)] = &[
    ("POST /streams/{stream}/events", "/streams/S/events", "[] x:n 1 .", [200, 403], "notify write"),
    ("POST /streams/{stream}/events", "/streams/new-ME/events", "[] x:n 1 .", [200, 0], ALL),
    ("POST /events", "/events", "[] :stream s:S\\#stream .", [200, 403], "notify write"),
    ("POST /preview", "/preview?stream=S", "[] x:n 1 .", [200, 403], "notify write"),
    ("POST /streams/{stream}/findings", "/streams/S/findings", "{}", [204, 403], "notify write"),
    ("POST /events/lookup", "/events/lookup", r#"{"ids": ["http://events.event-processing.org/ids/secret"]}"#, [200, 200], "notify write"),
    ("GET /streams/{stream}/events", "/streams/S/events", "", [200, 403], "read"),
    ("GET /streams/{stream}/events", "/streams/S/events", "SSE", [200, 403], SEES),
    ("GET /streams/{stream}/events", "/streams/S/events?after=0", "SSE", [200, 403], "read"),
    ("GET /streams/{stream}/events", "/streams/GraphChanges/events", "", [200, 200], "read"),
    ("GET /streams/{stream}/events", "/streams/Audit/events", "", [200, 403], ""),
    ("GET /streams", "/streams?q=hidden", "", [200, 200], "subscribe read notify write control owner"),
    ("GET /streams", "/streams?q=onlyInEvents", "", [200, 200], SEES),
    ("GET /streams/{stream}", "/streams/S", "", [200, 403], "subscribe read notify write control owner"),
    ("PUT /streams/{stream}", "/streams/S", r#"{"description": "new"}"#, [200, 403], "write"),
    ("PUT /streams/{stream}", "/streams/S", r#"{"partition": null}"#, [200, 403], ""),
    ("GET /rates", "/rates?stream=S", "", [200, 403], SEES),
    ("GET /rates", "/rates?stream=GraphChanges", "", [200, 403], ""),
    ("GET /streams/{stream}/events", "/streams/S/events?last=1", "", [200, 403], "read"),
    ("GET /partitions", "/partitions", "", [200, 403], ""),
    ("GET /partitions/{name}", "/partitions/none", "", [404, 403], ""),
    ("GET /queries", "/queries", "", [200, 200], "owner"),
    ("POST /queries", "/queries", "SELECT * { EVENT ?a { ?x :stream s:S\\#stream } }", [201, 403], SEES),
    ("PUT /queries/{id}", "/queries/live-ME", "SELECT * { EVENT ?a { ?x :stream s:S\\#stream } }", [201, 403], SEES),
    ("PUT /queries/{id}", "/queries/since-ME?since=2020-01-01T00:00:00Z", "SELECT * { EVENT ?a { ?x :stream s:S\\#stream } }", [201, 403], "read"),
    ("PUT /queries/{id}", "/queries/not-ME", "SELECT * { EVENT ?a { ?x x:k 1 } SEQ NOT EVENT ?b { ?y :stream s:S\\#stream } FOR 'PT1S' }", [201, 403], SEES),
    ("PUT /queries/{id}", "/queries/graph-ME", "SELECT * { EVENT ?a { ?x x:k 1 } GRAPH ?g { ?y :stream s:S\\#stream } }", [201, 403], "read"),
    ("PUT /queries/{id}", "/queries/union-ME", "SELECT * { EVENT ?a { ?x x:k 1 } FILTER NOT EXISTS { HISTORIC s:S\\#stream { ?y ?p ?o } } }", [201, 403], "read"),
    ("PUT /queries/{id}", "/queries/static-ME", "SELECT * { EVENT ?a { ?x x:k 1 } GRAPH x:g { ?y ?p ?o } }", [201, 403], "read"),
    ("PUT /queries/{id}", "/queries/from-ME", "SELECT * FROM x:g { EVENT ?a { ?x x:k 1 } ?y ?p ?o }", [201, 403], "read"),
    ("PUT /queries/{id}", "/queries/out-ME", "CONSTRUCT { :e :stream s:S\\#stream } { EVENT ?a { ?x x:k 1 } }", [201, 403], "notify write"),
    ("PUT /queries/{id}", "/queries/secret", "SELECT * { EVENT ?a { ?x x:k 2 } }", [200, 403], "owner"),
    ("GET /queries/{id}", "/queries/secret", "", [200, 404], "owner"),
    ("DELETE /queries/{id}", "/queries/secret", "", [204, 404], "owner"),
    ("POST /check", "/check", "SELECT * { EVENT ?a { ?x :stream s:S\\#stream } }", [200, 0], ALL),
    ("POST /try", "/try", "SELECT * { EVENT ?a { ?x :stream s:S\\#stream } }", [200, 403], "read"),
    ("POST /try", "/try", "SELECT * { EVENT ?a { ?x x:onlyInEvents ?text } }", [200, 200], "read"),
    ("GET /subscriptions", "/subscriptions", "", [200, 200], "owner"),
    ("POST /subscriptions", "/subscriptions", r#"{"stream": "S"}"#, [201, 403], SEES),
    ("POST /subscriptions", "/subscriptions", r#"{"stream": "S", "after": 0}"#, [201, 403], "read"),
    ("PUT /subscriptions/{id}", "/subscriptions/of-ME", r#"{"stream": "S"}"#, [201, 403], SEES),
    ("PUT /subscriptions/{id}", "/subscriptions/secret", r#"{"batch": 2}"#, [200, 403], "owner"),
    ("GET /subscriptions/{id}", "/subscriptions/secret", "", [200, 404], "owner"),
    ("GET /subscriptions/{id}/messages", "/subscriptions/secret/messages", "", [200, 404], "owner"),
    ("POST /subscriptions/{id}/ack", "/subscriptions/secret/ack", r#"{"position": 1}"#, [204, 404], "owner"),
    ("POST /subscriptions/{id}/pause", "/subscriptions/pushed/pause", "", [200, 404], "owner"),
    ("POST /subscriptions/{id}/resume", "/subscriptions/pushed/resume", "", [200, 404], "owner"),
    ("POST /subscriptions/{id}/test", "/subscriptions/pushed/test", "", [200, 404], "owner"),
    ("GET /subscriptions/{id}/dead-letters", "/subscriptions/pushed/dead-letters", "", [200, 404], "owner"),
    ("POST /subscriptions/{id}/dead-letters/retry", "/subscriptions/pushed/dead-letters/retry", "", [200, 404], "owner"),
    ("DELETE /subscriptions/{id}/dead-letters", "/subscriptions/pushed/dead-letters", "", [204, 404], "owner"),
    ("DELETE /subscriptions/{id}", "/subscriptions/secret", "", [204, 404], "owner"),
    ("GET /wsn", "/wsn?wsdl", "", [200, 0], ALL),
    ("POST /wsn", "/wsn", "<n:Notify><n:NotificationMessage><n:Topic>s:S</n:Topic><n:Message><a/></n:Message></n:NotificationMessage></n:Notify>", [202, 500], "notify write"),
    ("POST /wsn", "/wsn", "<n:Subscribe><n:ConsumerReference><a:Address>HOOK</a:Address></n:ConsumerReference><n:Filter><n:TopicExpression>s:S</n:TopicExpression></n:Filter></n:Subscribe>", [200, 500], SEES),
    ("POST /wsn", "/wsn", "<n:Subscribe><n:ConsumerReference><a:Address>HOOK</a:Address></n:ConsumerReference><n:Filter><n:TopicExpression>s://S</n:TopicExpression></n:Filter></n:Subscribe>", [200, 500], SEES),
    ("POST /wsn", "/wsn", "<n:GetCurrentMessage><n:Topic>s:S</n:Topic></n:GetCurrentMessage>", [200, 500], "read"),
    ("POST /wsn", "/wsn", "<n:CreatePullPoint/>", [200, 0], ALL),
    ("POST /wsn", "/wsn", "<br:RegisterPublisher><br:Topic>s:S</br:Topic></br:RegisterPublisher>", [200, 500], "notify write"),
    ("POST /wsn/subscriptions/{id}", "/wsn/subscriptions/pushed", "<n:Renew><n:TerminationTime>P1D</n:TerminationTime></n:Renew>", [200, 500], "owner"),
    ("POST /wsn/subscriptions/{id}", "/wsn/subscriptions/pushed", "<n:PauseSubscription/>", [200, 500], "owner"),
    ("POST /wsn/subscriptions/{id}", "/wsn/subscriptions/pushed", "<n:ResumeSubscription/>", [200, 500], "owner"),
    ("POST /wsn/subscriptions/{id}", "/wsn/subscriptions/pushed", "<n:Unsubscribe/>", [200, 500], "owner"),
    ("POST /wsn/pull-points/{id}", "PULL_POINT", "<n:Notify><n:NotificationMessage><n:Topic>s:S</n:Topic><n:Message><a/></n:Message></n:NotificationMessage></n:Notify>", [202, 500], "owner"),
    ("POST /wsn/pull-points/{id}", "PULL_POINT", "<n:GetMessages/>", [200, 500], "owner"),
    ("POST /wsn/pull-points/{id}", "PULL_POINT", "<n:DestroyPullPoint/>", [200, 500], "owner"),
    ("POST /wsn/registrations/{id}", "REGISTRATION", "<br:DestroyRegistration/>", [200, 500], "owner"),
    ("GET /petals/services/NotificationConsumerPortService", "/petals/services/NotificationConsumerPortService?wsdl", "", [200, 0], ALL),
    ("POST /petals/services/NotificationConsumerPortService", "/petals/services/NotificationConsumerPortService", "<n:Notify><n:NotificationMessage><n:Topic>s:S</n:Topic><n:Message><a/></n:Message></n:NotificationMessage></n:Notify>", [202, 500], "notify write"),
    ("GET /petals/services/NotificationProducerPortService", "/petals/services/NotificationProducerPortService?wsdl", "", [200, 0], ALL),
    ("POST /petals/services/NotificationProducerPortService", "/petals/services/NotificationProducerPortService", "<n:Subscribe><n:ConsumerReference><a:Address>HOOK</a:Address></n:ConsumerReference><n:Filter><n:TopicExpression>s:S</n:TopicExpression></n:Filter></n:Subscribe>", [200, 500], SEES),
    ("GET /petals/services/SubscriptionManagerPortService", "/petals/services/SubscriptionManagerPortService?wsdl", "", [200, 0], ALL),
    ("POST /petals/services/SubscriptionManagerPortService", "/petals/services/SubscriptionManagerPortService", "<n:Unsubscribe><SubscriptionId xmlns='http://www.ebmwebsourcing.com/wsstar/wsnb/ws-resource'>pushed</SubscriptionId></n:Unsubscribe>", [200, 500], "owner"),
    ("POST /play/api/v1/platform/publish", "/play/api/v1/platform/publish", "resource=S&message=<a/>", [200, 403], "notify write"),
    ("GET /play/api/v1/platform/subscriptions", "/play/api/v1/platform/subscriptions", "", [200, 200], "owner"),
    ("POST /play/api/v1/platform/subscriptions", "/play/api/v1/platform/subscriptions", r#"{"resource": "S", "subscriber": "HOOK"}"#, [201, 403], SEES),
    ("GET /play/api/v1/platform/subscriptions/{id}", "/play/api/v1/platform/subscriptions/pushed", "", [200, 404], "owner"),
    ("DELETE /play/api/v1/platform/subscriptions/{id}", "/play/api/v1/platform/subscriptions/pushed", "", [204, 404], "owner"),
    ("GET /play/api/v1/platform/patterns", "/play/api/v1/platform/patterns", "", [200, 200], "owner"),
    ("POST /play/api/v1/platform/patterns", "/play/api/v1/platform/patterns", "pattern=SELECT * { EVENT ?a { ?x <http://events.event-processing.org/types/stream> <http://streams.event-processing.org/ids/S#stream> } }", [201, 412], SEES),
    ("POST /play/api/v1/platform/patterns/analyze", "/play/api/v1/platform/patterns/analyze", "pattern=SELECT * { EVENT ?a { ?x <http://events.event-processing.org/types/stream> <http://streams.event-processing.org/ids/S#stream> } }", [200, 0], ALL),
    ("GET /play/api/v1/platform/patterns/{id}", "/play/api/v1/platform/patterns/secret", "", [200, 404], "owner"),
    ("DELETE /play/api/v1/platform/patterns/{id}", "/play/api/v1/platform/patterns/secret", "", [204, 404], "owner"),
    ("GET /play/api/v1/platform/topics", "/play/api/v1/platform/topics", "", [200, 200], ""),
    ("GET /play/api/v1/platform/topics/{stream}", "/play/api/v1/platform/topics/S", "", [200, 404], "subscribe read notify write control owner"),
    ("GET /play/api/v1/platform/streams", "/play/api/v1/platform/streams", "", [200, 200], ""),
    ("GET /play/api/v1/platform/streams/{stream}", "/play/api/v1/platform/streams/S", "", [200, 404], "subscribe read notify write control owner"),
    ("GET /play/api/v1/platform/streams/{stream}/access/{mode}", "/play/api/v1/platform/streams/S/access/read", "", [200, 403], "read"),
    ("GET /sparql", "/sparql?query=SELECT*{?s<http://example.org/onlyInEvents>?o}", "", [200, 200], "read"),
    ("POST /sparql", "/sparql", "SELECT * { GRAPH x:g { ?s ?p ?o } }", [200, 200], "read"),
    ("POST /sparql", "/sparql", "INSERT DATA { GRAPH x:g { x:a x:p 'secret' } }", [204, 403], "write"),
    ("POST /sparql", "/sparql", "DELETE DATA { GRAPH x:g { x:a x:p 'not there' } }", [204, 403], "write"),
    ("POST /sparql", "/sparql", "INSERT { GRAPH ?g { x:a x:p 'ME' } } WHERE { VALUES ?g { x:g } }", [204, 403], "write"),
    ("POST /sparql", "/sparql", "DROP GRAPH x:g", [204, 403], "write"),
    ("POST /sparql", "/sparql", "INSERT DATA { x:a x:p 1 }", [204, 403], ""),
    ("GET /graphs", "/graphs?graph=http://example.org/g", "", [200, 403], "read"),
    ("GET /graphs", "/graphs", "", [200, 200], ""),
    ("PUT /graphs", "/graphs?graph=http://example.org/g", "x:a x:p 1 .", [204, 403], "write"),
    ("PUT /graphs", "/graphs?graph=http://example.org/new-ME", "x:a x:p 1 .", [201, 0], ALL),
    ("POST /graphs", "/graphs", "x:g { x:a x:p 'secret' }", [204, 403], "write"),
    ("DELETE /graphs", "/graphs?graph=http://example.org/g", "", [204, 403], "write"),
    ("DELETE /streams/{stream}", "/streams/S", "", [204, 403], "write"),
    ("GET /me", "/me", "", [200, 0], ALL),
    ("GET /users", "/users", "", [200, 403], ""),
    ("POST /users", "/users", r#"{"name": "another"}"#, [201, 403], ""),
    ("GET /users/{name}", "/users/owner", "", [200, 403], "owner"),
    ("PUT /users/{name}", "/users/owner", r#"{"groups": ["some"]}"#, [200, 403], ""),
    ("DELETE /users/{name}", "/users/another", "", [204, 403], ""),
    ("GET /users/{name}/tokens", "/users/owner/tokens", "", [200, 403], "owner"),
    ("POST /users/{name}/tokens", "/users/owner/tokens", "", [201, 403], "owner"),
    ("POST /tokens/{id}/rotate", "/tokens/TOKEN/rotate", "", [201, 404], "owner"),
    ("DELETE /tokens/{id}", "/tokens/TOKEN", "", [204, 404], "owner"),
    ("GET /permissions", "/permissions?agent=group:secret&stream=S", "", [200, 200], "control"),
    ("POST /permissions", "/permissions", r#"{"agent": "group:ME", "stream": "S", "modes": ["read"]}"#, [201, 403], "control"),
    ("DELETE /permissions", "/permissions", r#"{"agent": "group:secret", "stream": "S"}"#, [204, 403], "control"),
    ("PUT /connectors/{id}", "/connectors/mqtt.secret", r#"{"url": "mqtt://127.0.0.1:1"}"#, [201, 403], ""),
    ("GET /connectors", "/connectors", "", [200, 403], ""),
    ("GET /connectors/{id}", "/connectors/mqtt.secret", "", [200, 403], ""),
    ("POST /connectors/{id}/pause", "/connectors/mqtt.secret/pause", "", [200, 403], ""),
    ("POST /connectors/{id}/resume", "/connectors/mqtt.secret/resume", "", [200, 403], ""),
    ("DELETE /connectors/{id}", "/connectors/mqtt.secret", "", [204, 403], ""),
    ("GET /cluster", "/cluster", "", [404, 403], ""),
    ("DELETE /cluster/nodes/{name}", "/cluster/nodes/none", "", [404, 403], ""),
    ("GET /backup", "/backup", "", [200, 403], ""),
    ("POST /restore", "/restore", "", [409, 403], ""),
    ("GET /metrics", "/metrics", "", [200, 403], ""),
    ("GET /", "/", "", [200, 0], ALL),
    ("GET /console/{name}", "/console/icon.svg", "", [200, 0], ALL),
    ("GET /openapi.json", "/openapi.json", "", [200, 0], ALL),
    ("GET /health", "/health", "", [200, 0], ALL),
    ("DELETE /users/{name}/tokens", "/users/owner/tokens", "", [204, 403], "owner"),
];

#[test]
fn each_route_has_a_row_whose_statuses_are_described() {
    let routes = BTreeMap::from_iter(
        routes().into_iter().map(|(method, path, route)| (format!("{method} {path}"), route)),
    );
    assert_eq!(
        BTreeSet::from_iter(routes.keys().map(String::as_str)),
        ROWS.iter().map(|row| row.0).collect()
    );
    for (route, _, _, statuses, _) in ROWS {
        for status in statuses.iter().filter(|status| **status > 0) {
            assert!(routes[*route]["responses"][status.to_string()].is_object(), "{route}: {status}");
        }
    }
}

/// Puts back what a request may have taken away. Gives what stands for `owner`'s token, pull point and registration in a path.
fn furnish(server: &Server, hook: &str) -> [(&'static str, String); 3] {
    assert!(server.put("/streams/topsecret", "").status < 300);
    server
        .post(
            "/events",
            "application/trig",
            timeline("secret 1 :stream s:S\\#stream ; x:onlyInEvents 'secret'"),
        )
        .expect(200);
    server.put("/streams/S", json!({ "title": "hidden secret" })).expect(200);
    assert!(
        server.put_graph("g", "x:a x:p 'secret' .").status < 300
            && server.put_graph("secret", "x:a x:p 1 .").status < 300
    );
    server.grant("group:secret S read");
    let token = server.send_json("POST", "/users/owner/tokens", json!({})).expect(201).json();
    let owner = server.with_token(token["token"].as_str().unwrap());
    assert!(owner.register("secret", "SELECT * { EVENT ?a { ?x x:k 1 } }").status < 300);
    assert!(owner.put("/subscriptions/secret", json!({ "stream": "S" })).status < 300);
    assert!(
        owner
            .put("/subscriptions/pushed", json!({ "stream": "S", "callback": format!("{hook}/secret") }))
            .status
            < 300
    );
    let registration = owner.soap("<br:RegisterPublisher/>").reference();
    [
        ("TOKEN", token["id"].as_str().unwrap().to_owned()),
        ("PULL_POINT", owner.pull_point()),
        ("REGISTRATION", registration),
    ]
}

/// The status, and the body unless it never ends.
fn call(caller: &Api, method: &str, path: &str, body: &str) -> (u16, String) {
    let mut request = caller.http.request(method.parse().unwrap(), format!("{}{path}", caller.url));
    if !caller.token.is_empty() {
        request = request.bearer_auth(&caller.token);
    }
    if body == "SSE" {
        return (
            request.header("accept", "text/event-stream").send().unwrap().status().as_u16(),
            String::new(),
        );
    }
    if path == "/sparql" {
        request = request.header(
            "content-type",
            if body.starts_with("SELECT") { "application/sparql-query" } else { "application/sparql-update" },
        );
    }
    let answer = send(request.body(match body {
        _ if body.starts_with('<') => envelope("", body),
        _ if body.is_empty() || body.starts_with('{') || path.starts_with("/play") => body.to_owned(),
        _ => with_prefixes(body),
    }));
    (answer.status, answer.text)
}

#[test]
fn each_route_lets_through_just_those_whom_it_should() {
    let (server, hook) = (Server::start(""), Receiver::start().url);
    let users = USERS.map(|name| (name, server.add_user(name)));
    USERS[1..6]
        .iter()
        .for_each(|mode| ["S", "x:g"].iter().for_each(|name| server.grant(&format!("{mode} {name} {mode}"))));
    server.grant("owner S subscribe");
    // It has the id of a real one.
    let forged = format!("{}{}", &users[2].1.token[..21], "0".repeat(64));
    let strangers = [("no token", ""), ("a bad token", "nonsense"), ("a forged token", &forged)]
        .map(|(name, token)| (name, server.with_token(token)));
    let (mut names, mut wrong, mut count) = (furnish(&server, &hook), Vec::new(), 0);

    for (route, path, body, [passed, refused], allowed) in ROWS {
        let is_open =
            ["/", "/console/icon.svg", "/openapi.json", "/health"].contains(path) || path.ends_with("?wsdl");
        let method = route.split(' ').next().unwrap();
        for (name, caller) in strangers.iter().chain(&users).chain([&("admin", server.api.clone())]) {
            let is_allowed = *name == "admin" || allowed.split(' ').any(|allowed| allowed == *name);
            let is_known = !name.contains(' ') || is_open;
            let path = path.replace("ME", if is_known { name } else { "none" });
            let path = names.iter().fold(path, |path, (word, name)| path.replace(word, name));
            let (status, text) =
                call(caller, method, &path, &body.replace("ME", name).replace("HOOK", &hook));
            let expected = if !is_known {
                401
            } else if is_allowed || is_open {
                *passed
            } else {
                *refused
            };
            let expected = if path == "/cluster" && expected == 404 && !server.others.is_empty() {
                200
            } else {
                expected
            };
            let shows = text.replace("`secret`", "").contains("secret") && path != "/openapi.json";
            if status != expected || (shows && !is_allowed) || (is_allowed && passed == refused && !shows) {
                wrong.push(format!(
                    "{method} {path} {body} by {name}: expected {expected}, found {status} {text}"
                ));
            }
            if method != "GET" && status < 300 && !path.starts_with("/try") {
                // A user may have at most 100.
                server.delete(&format!("/tokens/{}", names[0].1));
                names = furnish(&server, &hook);
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    println!("{count} requests: {} rows for 11 callers", ROWS.len());
}
