//! What the pages of other sites can make a browser do.

use crate::support::Folder;
use crate::support::server::{Answer, Server, send};

const OTHER: &str = "https://other.invalid";

fn call(server: &Server, method: &str, headers: &[(&str, &str)]) -> Answer {
    let request = server.http.request(method.parse().unwrap(), format!("{}/streams", server.url));
    send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
}

fn allowed(answer: &Answer) -> Option<&str> {
    answer.headers.get("access-control-allow-origin").map(|origin| origin.to_str().unwrap())
}

#[test]
fn with_no_auth_a_foreign_origin_or_host_is_refused() {
    let server = Server::start("--no-auth --cors-origins http://localhost:3000");
    let own = [
        ("origin", server.url.as_str()),
        ("origin", "http://localhost:3000"),
        ("host", "localhost:1"),
        ("host", "[::1]"),
        ("sec-fetch-site", "none"),
    ];
    own.iter().for_each(|header| _ = call(&server, "GET", &[*header]).expect(200));
    for header in [
        ("origin", OTHER),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "cross-site"),
    ] {
        call(&server, "GET", &[header]).refuses(403, "forbidden", "cors_origins");
    }
    for host in
        ["other.invalid", "localhost.other.invalid", "other.invalid@localhost", "127.0.0.1.other.invalid"]
    {
        call(&server, "GET", &[("host", host), ("origin", &format!("http://{host}"))]).refuses(
            403,
            "forbidden",
            "the Host",
        );
    }
    Folder::new().run("serve --no-auth --cors-origins *").assert_says(2, "any page");
    Folder::new().run("serve --cors-origins example.org/app").assert_says(2, "expected an origin");
}

#[test]
fn cors_is_off_unless_it_is_configured() {
    for (arguments, is_open) in [
        ("", false),
        ("--cors-origins https://app.invalid", false),
        ("--cors-origins https://OTHER.invalid:443/", true),
        ("--cors-origins *", true),
    ] {
        let server = Server::start(arguments);
        let asked = call(&server, "OPTIONS", &[("origin", OTHER), ("access-control-request-method", "GET")]);
        let answer = call(
            &server,
            "GET",
            &[("origin", OTHER), ("authorization", &format!("Bearer {}", server.token))],
        );
        assert_eq!((asked.status, answer.status), (if is_open { 204 } else { 403 }, 200), "{arguments}");
        assert_eq!([allowed(&asked), allowed(&answer)], [is_open.then_some(OTHER); 2], "{arguments}");

        // A browser sends a Basic password that it remembers by itself.
        let basic = send(
            server
                .http
                .get(format!("{}/streams", server.url))
                .basic_auth("", Some(&server.token))
                .header("origin", OTHER),
        );
        assert_eq!(basic.status, if arguments.contains("OTHER") { 200 } else { 403 }, "{arguments}");
    }
}
