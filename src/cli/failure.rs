use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// Why a command ends early, or with another code than 0.
#[derive(Debug)]
pub enum Failure {
    /// Bad input, or a refusal.
    Input(String),
    /// The same, when the message has been shown already.
    Reported,
    Usage(String),
    Output(io::Error),
}

impl Failure {
    pub fn input(error: impl Display) -> Self {
        Self::Input(error.to_string())
    }

    pub fn report(self) -> ExitCode {
        match &self {
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Output(cause) => error(format_args!("cannot write the results: {cause}")),
            Self::Input(message) | Self::Usage(message) => error(message),
            Self::Reported => {}
        }
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

pub fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
pub fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
