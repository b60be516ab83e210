//! The examples in the README and the docs give what they show.

mod support;

use std::path::{Path, PathBuf};

use support::server::Server;
use support::{Folder, Ran};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let docs = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")])
        .collect()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(root().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

fn with_examples() -> Folder {
    let folder = Folder::new();
    copy_files("examples", "examples/", &folder);
    folder
}

fn copy_files(from: &str, prefix: &str, folder: &Folder) {
    for entry in
        root().join(from).read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file())
    {
        folder
            .write(&format!("{prefix}{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
    }
}

#[test]
fn the_readmes_command_and_its_query_give_two_alerts() {
    let (readme, folder) = (blocks("README.md"), with_examples());
    let command = readme[0].1.lines().find(|line| line.contains(" run examples/")).unwrap();
    let command = command.strip_prefix("cargo run --release -- ").unwrap();
    assert_eq!(folder.run(command).output().matches("a bank:Alert").count(), 2);
    let query = readme.iter().find(|block| block.0 == "sparql").unwrap();
    folder.write("examples/fraud.bdpl", format!("{}{}", blocks("docs/language.md")[0].1, query.1));
    assert_eq!(folder.run(command).output().matches("a bank:Alert").count(), 2);
}

#[test]
fn each_query_of_the_manual_gives_its_table() {
    let pages = ["language", "patterns", "aggregates"].map(|page| blocks(&format!("docs/{page}.md")));
    let (blocks, folder) = (pages.concat(), with_examples());
    let (prefixes, command) = (&blocks[0].1, blocks[1].1.strip_prefix("bdpl ").unwrap());
    let examples: Vec<_> = blocks.windows(2).filter(|pair| pair[0].0 == "sparql").collect();
    assert!(examples.len() > 15);
    for pair in examples {
        folder.write("q.bdpl", format!("{prefixes}{}", pair[0].1));
        assert_eq!(folder.run(command).output(), pair[1].1, "{}", pair[0].1);
    }
}

#[test]
fn each_recipe_is_its_file_and_prints_what_it_shows() {
    let (blocks, folder) = (blocks("docs/cookbook.md"), Folder::new());
    copy_files("examples/cookbook", "", &folder);
    for pair in blocks.windows(2).filter(|pair| pair[1].0 == "console") {
        let (command, shown) = pair[1].1.strip_prefix("$ bdpl ").unwrap().split_once('\n').unwrap();
        let ran = folder.run(command);
        assert_eq!((ran.out.as_str(), ran.err.as_str()), (shown, ""), "{command}");
        let query = std::fs::read_to_string(folder.path().join(command.split(' ').nth(1).unwrap())).unwrap();
        assert!(pair[0].0 != "sparql" || query == format!("{}\n{}", blocks[0].1, pair[0].1), "{command}");
    }
    assert_eq!(blocks.iter().filter(|block| block.0 == "sparql").count(), 12);
}

#[test]
fn each_command_prints_what_follows_it() {
    let blocks = blocks("docs/command-line.md");
    let sessions: Vec<_> = blocks.iter().filter(|block| block.0 == "console").collect();
    assert!(!sessions.is_empty());
    for (_, session) in sessions {
        let (command, shown) = session.strip_prefix("$ bdpl ").unwrap().split_once('\n').unwrap();
        let printed = with_examples().run(command).output().replace('\r', "");
        assert!(printed.starts_with(shown.trim_end_matches("...\n")), "{command}\n{printed}");
    }
}

#[test]
fn the_commands_on_tables_print_and_say_what_follows_them() {
    let folder = Folder::new();
    copy_files("examples/tables", "", &folder);
    let sessions = ["docs/tables.md", "docs/why.md"]
        .map(blocks)
        .concat()
        .into_iter()
        .filter(|block| block.0 == "console");
    let compared = sessions.map(|(_, session)| {
        let (command, shown) = session.strip_prefix("$ bdpl ").unwrap().split_once('\n').unwrap();
        let ran = folder.run(command);
        assert_eq!(ran.out + &ran.err, shown, "{command}");
    });
    assert_eq!(compared.count(), 5);
}

#[test]
fn the_tours_show_what_they_say() {
    ["docs/server.md", "docs/security.md"].into_iter().for_each(take_tour);
}

#[test]
fn the_issuer_and_the_rules_on_the_security_page_are_taken() {
    let of = |language| blocks("docs/security.md").into_iter().find(|block| block.0 == language).unwrap().1;
    let server = Server::configured(&of("toml"), "");
    let ada = server.add_user("ada");
    server.post("/permissions", "text/turtle", of("turtle")).expect(201);
    ada.get("/streams/Calls/events").expect(200);
}

fn take_tour(page: &str) {
    let (server, folder, blocks) = (Server::start(""), with_examples(), blocks(page));
    folder.write("bdpl-data/admin.token", &server.token);
    let of = |language| blocks.iter().filter(move |block| block.0 == language).map(|block| block.1.as_str());
    let programs = Path::new(env!("CARGO_BIN_EXE_bdpl")).parent().unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    shell.env("BDPL_SERVER", &server.url).env("BDPL_TOKEN", &server.token).current_dir(folder.path());
    let printed = Ran::from(shell.args(["-ec", &of("sh").collect::<String>()]).output().unwrap()).output();
    of("text").flat_map(str::lines).fold(printed.as_str(), |rest, line| {
        rest.split_once(line).unwrap_or_else(|| panic!("{line}\n{printed}")).1
    });
}

#[test]
fn the_settings_file_and_each_route_are_as_documented() {
    let (_, settings) = blocks("docs/operations.md").into_iter().find(|block| block.0 == "toml").unwrap();
    Folder::new()
        .write("bdpl.toml", settings)
        .run("serve --config bdpl.toml")
        .assert_says(1, "fullchain.pem: cannot use it for TLS");
    let reference = ["http", "ws-notification", "play"]
        .map(|page| std::fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap())
        .concat();
    for (_, path, _) in support::routes() {
        assert!(
            reference.contains(&path.replace("{stream}", "{s}").replace("/play/api/v1/platform", " ")[1..]),
            "{path}"
        );
    }
}

#[test]
fn a_partition_is_sent_what_its_page_shows() {
    let (blocks, folder) = (blocks("docs/federation.md"), Folder::new());
    let of = |language| blocks.iter().filter(move |block| block.0 == language).map(|block| block.1.as_str());
    let query = "SELECT ?g { EVENT ?t { ?x :stream s:In\\#stream ; <http://example.org/bank/account> ?account } \
                 GRAPH ?g { ?p :stream s:Accounts\\#stream ; <http://example.org/bank/account> ?account } }";
    folder.write("bdpl.toml", of("toml").collect::<String>()).write("q.bdpl", support::with_prefixes(query));
    let explained = folder.run("explain q.bdpl --config bdpl.toml").output();
    assert!(explained.contains(of("sparql").next().unwrap()), "{explained}");
}

#[test]
fn each_link_leads_to_a_page_and_a_heading() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = std::fs::read(target).unwrap_or_else(|_| panic!("{link} in {}", page.display()));
            let target = String::from_utf8_lossy(&target);
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            let is_anchor = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['\'', ','], "")
                    == anchor
            };
            assert!(anchor.is_empty() || headings.any(is_anchor), "{link} in {}", page.display());
        }
    }
}
