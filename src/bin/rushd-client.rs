fn main() -> std::process::ExitCode {
    rushd::client_main()
}
