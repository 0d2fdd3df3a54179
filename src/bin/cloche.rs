fn main() -> std::process::ExitCode {
    cloche::cli::main()
}
