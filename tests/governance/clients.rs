//! `bdpl user`, `grant`, `revoke` and `permissions`.

use crate::numbered;
use crate::support::server::Server;
use crate::support::timeline;

#[test]
fn users_and_rules_are_managed_from_the_command_line() {
    let server = Server::start("");
    server.publish(&numbered("Calls", [1]));
    let token = server.cli("user add ada --groups team,ops --quota queries=5").output();
    let as_ada = |command: &str| server.cli(&format!("{command} --token {token}"));
    as_ada("subscribe Calls --after 0 --count 1")
        .assert_says(1, "`ada` has no `read` permission on the stream Calls");
    server.cli("grant group:team Calls read,notify").output();
    assert!(as_ada("subscribe Calls --after 0 --count 1").output().contains("Calls1"));
    assert_eq!(
        as_ada("permissions").output().lines().last().unwrap().split_whitespace().collect::<Vec<_>>(),
        ["group:team", "Calls", "read", "notify"]
    );

    server.folder.write("rules.ttl", server.cli("permissions --turtle").output()).write("bad.ttl", "\n[] a");
    server.folder.write("more.trig", timeline(&numbered("Calls", [2])));
    server.cli("revoke group:team Calls").output();
    as_ada("publish more.trig").assert_says(1, "no `notify` permission");
    server.cli("grant --file rules.ttl").output();
    as_ada("publish more.trig").output();
    server.cli("grant --file bad.ttl").assert_says(1, "bad.ttl:2:");
    server.cli("grant ada Calls").assert_says(2, "expected a mode");
    server.cli("grant ada Calls raed").assert_says(2, "`raed` is no mode");
    server.cli("grant ada default --graph read").output();
    assert_eq!(server.with_token(token.trim()).get("/graphs?default").status, 200);

    server.cli("user set ada --quota rate=7").output();
    let shown: serde_json::Value = serde_json::from_str(&as_ada("user show").output()).unwrap();
    assert_eq!(
        (shown["groups"][1].as_str(), shown["quota"]["queries"].as_u64(), shown["quota"]["rate"].as_u64()),
        (Some("ops"), Some(5), Some(7))
    );
    server.cli("user set adda --disable").assert_says(1, "there is no user `adda`");
    let next = as_ada("user rotate").output();
    as_ada("user show").assert_says(1, "this token is not valid");
    server.cli(&format!("user list --token {next}")).assert_says(1, "only an administrator");
    server.cli("user revoke-token --all-of ada").output();
    server.cli(&format!("user show --token {next}")).assert_says(1, "this token is not valid");
    server.cli("user remove ada").output();
    assert!(!server.cli("user list").output().contains("ada"));
}
