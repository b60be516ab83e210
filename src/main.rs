mod cli;
mod http;
mod platform;

fn main() -> std::process::ExitCode {
    cli::main()
}
