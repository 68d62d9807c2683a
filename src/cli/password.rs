//! Keeps a registry's password out of the program's arguments, which every user can read.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::Failure;
use crate::registry::Location;

/// If the URL of `--registry` has a password, starts the program anew in this process, with that URL
/// in its environment instead.
pub(super) fn hide(url: &str) -> Result<(), Failure> {
    if !Location::of_url(url).is_ok_and(|location| location.has_password()) {
        return Ok(());
    }
    let flag = ["--registry", url, &format!("--registry={url}")].map(OsString::from);
    let arguments = std::env::args_os().skip(1).filter(|word| !flag.contains(word));
    let cause = match std::env::current_exe() {
        Ok(program) => {
            Command::new(program).args(arguments).env("DRONEKEEPER_REGISTRY", url).exec()
        }
        Err(cause) => cause,
    };
    Err(Failure::Io("take the password out of the arguments".to_owned(), cause))
}
