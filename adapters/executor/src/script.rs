//! The scripts that are sent to a remote `sh`, and the parsing of its replies.
//!
//! The command travels on standard input. So no secret shows in an argument list, the account's
//! login shell does not matter, and only POSIX quoting is needed.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Command, ExecError, Output, Time};

use crate::Environment;

/// The remote shell echoes this before we send the command. If a session fails before then, the
/// command certainly has not run.
pub(crate) const READY: &str = "dronekeeper-ready";
/// Printed after the command's output, and followed by its exit code. This tells the command's exit
/// code from that of the transport, such as ssh, and proves that the output is complete.
const EXIT: &str = "\ndronekeeper-exit ";

pub(crate) fn greeting() -> String {
    format!("echo {READY}\n")
}

/// The script that runs `command`. It is a single `{ … }` group, which the shell runs only once all
/// of it has arrived, so a broken connection cannot run half a command.
pub(crate) fn for_command(
    command: &Command,
    env: &Environment,
    timeout: Duration,
) -> Result<String, shlex::QuoteError> {
    let mut script = String::from("{\n");
    let configured = env.0.iter().map(|(name, value)| (name, Some(value)));
    let own = command.env.iter().map(|(name, value)| (name, value.as_ref()));
    for (name, value) in configured.chain(own) {
        script += &match value {
            Some(value) => format!("export {name}={}\n", shlex::try_quote(value)?),
            None => format!("unset {name}\n"),
        };
    }
    // Have the remote host enforce the time-out too. Hanging up does not end a remote command, and
    // a change that took effect after we had given up on it could do harm.
    let seconds = timeout.as_secs() + 1;
    let run = match command.input.as_str() {
        "" => "\"$@\" </dev/null".to_owned(),
        input => format!("printf %s {} | \"$@\"", shlex::try_quote(input)?),
    };
    Ok(script
        + &format!(
            "set -- {}\n\
             if command -v timeout >/dev/null; then set -- timeout -s KILL {seconds} \"$@\"; fi\n\
             {run}\n\
             printf '{EXIT}%d' $?\n\
             exit\n}}\n",
            shlex::try_join(words(command))?
        ))
}

/// The command as one plain line, followed by any input. A wrapper that vets commands accepts
/// nothing more elaborate.
pub(crate) fn for_wrapper(
    command: &Command,
    env: &Environment,
) -> Result<String, shlex::QuoteError> {
    let own = command.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let unset =
        command.env.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.as_str());
    let unset = unset.collect::<Vec<_>>().join(" ");
    let mut line = if unset.is_empty() { String::new() } else { format!("unset {unset}; ") };
    for (name, value) in env.0.iter().chain(own) {
        line += &format!("{name}={} ", shlex::try_quote(value)?);
    }
    Ok(line + &shlex::try_join(words(command))? + "\n" + &command.input)
}

fn words(command: &Command) -> impl Iterator<Item = &str> {
    std::iter::once(&command.program).chain(&command.args).map(String::as_str)
}

/// Takes the exit code off the end of the output, if it arrived.
pub(crate) fn take_exit_code(stdout: &mut Vec<u8>) -> Option<i32> {
    let digits = stdout.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (rest, code) = stdout.split_at(stdout.len() - digits);
    let length = rest.strip_suffix(EXIT.as_bytes())?.len();
    let code = std::str::from_utf8(code).ok()?.parse().ok()?;
    stdout.truncate(length);
    Some(code)
}

/// The result of a command whose exit code has arrived from the remote shell.
pub(crate) fn output(
    command: &Command,
    began: Time,
    code: i32,
    stdout: Vec<u8>,
    stderr: String,
) -> Result<Output, ExecError> {
    match code {
        // A shell reports a signal as 128 plus its number. The range leaves out 255, which Slurm's
        // commands use for their own failures.
        129..=192 => Err(ExecError::CutOff {
            program: command.program.clone(),
            cause: format!("signal {}", code - 128),
        }),
        _ => Ok(Output { began, code, stdout: Arc::new(stdout), stderr }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_words_and_output_come_through_a_shell(word in "[ -~\n\té]{0,30}|\ndronekeeper-exit [0-9]", code: u8) {
            let echo = r#"printf %s%s "$1" "$V"; exit $2"#;
            let command = Command::read("sh").args(["-c", echo, "sh", &word, &code.to_string()]).env("V", &word);
            let script = for_command(&command, &Environment::default(), Duration::from_secs(60)).unwrap();
            let mut stdout = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(take_exit_code(&mut stdout), Some(code.into()));
            assert_eq!(String::from_utf8_lossy(&stdout), word.repeat(2));
        }
    }
}
