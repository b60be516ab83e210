use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex, PoisonError};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Why a command ends early, or with another code than 0.
#[derive(Debug)]
pub enum Failure {
    /// Bad input, or a refusal.
    Input(String),
    /// Bad input or a refusal whose message has been shown already.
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
    let line = format!("{line}\n");
    match &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(held) => held.push_str(&line),
        None => drop(BARS.suspend(|| io::stderr().write_all(line.as_bytes()))),
    }
}

static HELD: Mutex<Option<String>> = Mutex::new(None);

/// Holds messages back from now on, for work that may be done again.
pub fn hold_messages() {
    *HELD.lock().unwrap_or_else(PoisonError::into_inner) = Some(String::new());
}

/// Ends the holding. The messages are shown only if they `are_wanted`.
pub fn release_messages(are_wanted: bool) {
    let held = HELD.lock().unwrap_or_else(PoisonError::into_inner).take();
    for line in held.iter().filter(|_| are_wanted).flat_map(|held| held.lines()) {
        say(line);
    }
}

/// Messages go above these.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Makes a progress bar, which shows only on a terminal. With no length, it shows a count.
pub fn progress_bar(length: Option<u64>) -> ProgressBar {
    let template =
        if length.is_some() { "{wide_bar} {percent:>3}% {msg} {eta:>4}" } else { "{spinner} {bytes} {msg}" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden()))
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
