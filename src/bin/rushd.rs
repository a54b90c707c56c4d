fn main() -> std::process::ExitCode {
    rushd::daemon_main()
}
