//! The `dronekeeper` program.

fn main() -> std::process::ExitCode {
    dronekeeper::main()
}
