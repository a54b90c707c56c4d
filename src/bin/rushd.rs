//! Starts the `rushd` program: the daemon.

fn main() -> std::process::ExitCode {
    rushd::daemon_main()
}
