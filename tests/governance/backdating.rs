//! A backdated event shows its publisher nothing of a past that they may not read.

use crate::results;
use crate::support::server::Server;

const PROBE: &str = "CONSTRUCT { :e x:v ?n } WHERE {
    EVENT ?probe { ?x :stream s:Own\\#stream } SEQ EVENT ?secret { ?y :stream s:S\\#stream ; x:n ?n } } POLICY all";
const UNNAMED: &str = "CONSTRUCT { :e x:m ?n } WHERE {
    EVENT ?probe { ?x :stream s:Own\\#stream } SEQ EVENT ?secret { ?y x:n ?n } } POLICY all";

fn secret(server: &Server, number: u32) {
    server.publish(&format!("s{number} {number} :stream s:S\\#stream ; x:n {number}"));
    server.settled();
}

#[test]
fn its_repair_sees_nothing_from_before_the_query_or_the_grant() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    ada.publish("own 0 :stream s:Own\\#stream");
    secret(&server, 10);
    ada.register("unnamed", UNNAMED).expect(201);
    secret(&server, 20);
    server.grant("ada S subscribe");
    secret(&server, 30);
    ada.register("named", PROBE).expect(201);
    secret(&server, 40);
    ada.publish("probe 1 :stream s:Own\\#stream");
    assert_eq!(results(&server, "named", "v"), ["40"]);
    assert_eq!(results(&server, "unnamed", "m"), ["30", "40"]);

    // A replacement goes back no further than the query that it replaces.
    ada.register("named", &PROBE.replace(":e x:v ?n", ":e x:v ?n ; a x:Again")).expect(200);
    ada.publish("second 2 :stream s:Own\\#stream");
    assert!(results(&server, "named", "v").iter().all(|number| number == "40"));
}

#[test]
fn nor_anything_under_a_grant_that_has_been_revoked() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    ada.publish("own 0 :stream s:Own\\#stream");
    secret(&server, 10);
    server.grant("ada S subscribe");
    ada.register("unnamed", UNNAMED).expect(201);
    secret(&server, 20);
    server.revoke("ada S subscribe");
    secret(&server, 30);
    ada.publish("probe 1 :stream s:Own\\#stream");
    assert_eq!(results(&server, "unnamed", "m"), Vec::<String>::new());
    server.grant("ada S subscribe");
    secret(&server, 40);
    ada.publish("second 2 :stream s:Own\\#stream");
    assert_eq!(results(&server, "unnamed", "m"), ["40", "40"]);
}
