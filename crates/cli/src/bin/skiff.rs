fn main() -> std::process::ExitCode {
    skippr_cli::skiff(std::env::args_os().collect()).into()
}
