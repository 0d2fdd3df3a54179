fn main() -> std::process::ExitCode {
    cloche::cli::agent::main()
}
