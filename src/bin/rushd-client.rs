//! Starts the `rushd-client` program, whose code is in `src/client`.

fn main() -> std::process::ExitCode {
    rushd::client_main()
}
