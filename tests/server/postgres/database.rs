//! A PostgreSQL server of a test's own, from the system's package.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::support::stores::own_addresses;
use crate::support::{Folder, Ran};

pub struct Database {
    pub address: SocketAddr,
    pub folder: Folder,
}

fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
    versions
        .map(|version| version.unwrap().path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap()
}

impl Database {
    /// `settings` are lines of its configuration. Its user is `u`, with the password `Hush`.
    pub fn start(settings: &str) -> Self {
        let database = Self { address: own_addresses()[0], folder: Folder::new() };
        std::fs::set_permissions(database.folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        database.folder.write("password", "Hush");
        database
            .run("initdb -D data -U u --pwfile password --auth scram-sha-256 --no-sync --no-locale -E UTF8");
        let (host, port) = (database.address.ip(), database.address.port());
        let own = "unix_socket_directories = ''\nwal_level = logical\nfsync = off\ntimezone = 'Asia/Kolkata'\ndatestyle = 'German'";
        database.configure(&format!("listen_addresses = '{host}'\nport = {port}\n{own}\n{settings}"));
        database.launch();
        database
    }

    pub fn configure(&self, lines: &str) {
        let path = self.folder.path().join("data/postgresql.conf");
        writeln!(std::fs::File::options().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    /// Adds a file that only the database's user can read.
    pub fn add_file(&self, name: &str, text: &str) {
        let data = self.folder.path().join("data");
        std::fs::write(data.join(name), text).unwrap();
        std::fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
    }

    /// PostgreSQL does not run as root.
    fn command(&self, line: &str) -> Command {
        let (name, arguments) = line.split_once(' ').unwrap();
        let is_root = self.folder.path().metadata().unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "runuser".into() } else { program(name) });
        if is_root {
            command.args(["-u", "postgres", "--"]).arg(program(name));
        }
        command.args(arguments.split(' ')).current_dir(self.folder.path());
        command
    }

    fn run(&self, line: &str) {
        let ran = Ran::from(self.command(line).output().unwrap());
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
    }

    pub fn launch(&self) {
        self.run("pg_ctl start -D data -l log -w");
    }

    /// It writes no checkpoint, and so recovers as from a crash.
    pub fn crash(&self) {
        self.run("pg_ctl stop -D data -m immediate");
    }

    pub fn url(&self) -> String {
        format!("postgres://u:Hush@{}/postgres", self.address)
    }

    /// Each statement is a transaction of its own. Gives the rows, with spaces between their values.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        let mut command = Command::new(program("psql"));
        command.args([&self.url(), "-X", "-q", "-A", "-t", "-F", " ", "-v", "ON_ERROR_STOP=1"]);
        let mut psql = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        psql.stdin.take().unwrap().write_all(statements.as_bytes()).unwrap();
        let output = psql.wait_with_output().unwrap();
        assert!(output.status.success(), "{statements}");
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl stop -D data -m immediate").output();
    }
}
