use std::fs::File;
use std::process::Command;

use crate::support::Folder;
use crate::support::server::{Server, eventually};

#[test]
fn each_query_of_the_demo_fires_and_its_folder_goes_with_it() {
    let folder = Folder::new();
    folder.write("tmp/other", "");
    let [out, err] = ["out", "err"].map(|name| File::create(folder.path().join(name)).unwrap());
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let mut command: Command = folder.command("demo --listen 127.0.0.1:0");
    // The demo must not take a real server's settings.
    command.env("TMPDIR", folder.path().join("tmp")).env("BDPL_DATA_DIR", "real").stdout(out).stderr(err);
    let mut demo = Server::of(command.spawn().unwrap());
    (demo.api.url, demo.api.token) = eventually("the link", || {
        let said = read("err");
        let (url, rest) = said.split_once("Console:  ")?.1.split_once("/#token=")?;
        Some((url.to_owned(), rest.split_once('\n')?.0.to_owned()))
    });
    eventually("each query to fire", || {
        let queries = demo.get("/queries").json();
        let fired = queries.as_array().unwrap().iter().filter(|query| query["results"].as_u64() > Some(0));
        (fired.count() == 5
            && ["SimSwapFraud", "SilentCell", "UnhappyCustomer"]
                .iter()
                .all(|class| read("out").contains(class)))
        .then_some(())
    });
    assert!(read("out").contains("SilentCell       cell=cell1 district=Harbour\n"));
    demo.stop();
    assert_eq!(folder.path().join("tmp").read_dir().unwrap().count(), 1);
    assert!(!folder.path().join("real").exists() && !read("err").contains("warning"));
}
