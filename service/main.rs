fn main() -> std::process::ExitCode {
    brevet::cli::main()
}
