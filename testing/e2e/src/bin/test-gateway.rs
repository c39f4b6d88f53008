//! The `toolbus` command, with its messages recorded where the tests ask for that.

fn main() -> std::process::ExitCode {
    if std::env::var_os(e2e::WIRE_LOG_DIR).is_some() {
        e2e::record();
    }
    toolbus_cli::run()
}
