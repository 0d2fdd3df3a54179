fn main() -> std::process::ExitCode {
    cloche::cli::cloched::main()
}
