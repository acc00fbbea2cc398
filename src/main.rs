fn main() -> std::process::ExitCode {
    indivis::run()
}
