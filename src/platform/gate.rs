//! The one place that decides who may do what.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use bdpl_event::Digest;
use subtle::ConstantTimeEq;

use super::{Code, Problem, fresh_number};

pub const TOKEN_FILE: &str = "admin.token";

pub(super) struct Gate {
    /// Of the administrator's token. With none, everyone is the administrator.
    digest: Option<u128>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    Administrator,
    Stranger { has_token: bool },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    Enter,
    /// Live events.
    Subscribe,
    /// Those, and history.
    Read,
    /// Publishing, and being a query's output.
    Notify,
    /// That, and changing or deleting.
    Write,
    Administer,
}

fn digest(token: &str) -> u128 {
    Digest::new().bytes(token.as_bytes()).finish()
}

impl Gate {
    /// Writes a token if the folder has none.
    pub fn open(data_dir: &Path, needs_token: bool) -> Result<Self, String> {
        let path = data_dir.join(TOKEN_FILE);
        let token = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => write_token(&path),
            outcome => outcome,
        };
        let token = token.map_err(|cause| format!("{}: {cause}", path.display()))?;
        if token.trim().len() < 16 {
            return Err(format!(
                "{}: expected a token of 16 characters or more: delete the file to get a new one",
                path.display()
            ));
        }
        Ok(Self { digest: needs_token.then(|| digest(token.trim())) })
    }

    pub fn identify(&self, token: Option<&str>) -> Caller {
        match (self.digest, token) {
            (None, _) => Caller::Administrator,
            (Some(known), Some(token)) if known.ct_eq(&digest(token)).into() => Caller::Administrator,
            _ => Caller::Stranger { has_token: token.is_some() },
        }
    }

    pub fn check(&self, caller: Caller, mode: Mode, resource: &dyn Display) -> Result<(), Problem> {
        let Caller::Stranger { has_token } = caller else { return Ok(()) };
        let action = match mode {
            Mode::Enter => "use",
            Mode::Subscribe => "subscribe to",
            Mode::Read => "read",
            Mode::Notify => "publish to",
            Mode::Write => "change",
            Mode::Administer => "administer",
        };
        let fault = if has_token { "this token is not valid" } else { "there is no token" };
        let detail = format!(
            "{fault}: to {action} {resource}, send `Authorization: Bearer TOKEN` with the one in {TOKEN_FILE} in its data folder"
        );
        Err(Problem::new(Code::Unauthorized, detail))
    }
}

fn write_token(path: &Path) -> io::Result<String> {
    let token = format!("{:032x}{:032x}", fresh_number(), fresh_number());
    // A temporary file is its owner's alone from the start.
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(token.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(token)
}
