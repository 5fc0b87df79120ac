fn main() -> std::process::ExitCode {
    gres_operator::plugin::main()
}
