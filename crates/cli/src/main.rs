fn main() -> std::process::ExitCode {
    bayplan_cli::main(std::env::args_os()).into()
}
