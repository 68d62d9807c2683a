//! TARDIS's executors.

use serde_json::{Value as Json, json};

use super::section::{Result, Section};

/// Translates the `executor` of `owner`. Without one, commands run locally.
pub(super) fn translate(owner: &Section<'_>) -> Result<Json> {
    let local = json!({"type": "local", "folder": owner.folder()});
    let Some(executor) = owner.at("executor").given() else { return Ok(local) };
    match executor.class()?.as_str() {
        "ShellExecutor" => Ok(local),
        "SSHExecutor" => ssh(&executor, None),
        "DupingSSHExecutor" => {
            ssh(&executor, executor.at("wrapper").optional_text()?.or(Some("/bin/bash".to_owned())))
        }
        other => Err(executor.unsupported(other, "use the shell, SSH or duping SSH executor")),
    }
}

fn ssh(executor: &Section<'_>, wrapper: Option<String>) -> Result<Json> {
    if let Some(secret) = ["password", "passphrase"].iter().find_map(|key| executor.at(key).given())
    {
        return Err(secret.error("cannot be honoured; use a key without one, or an ssh-agent"));
    }
    if executor.has("known_hosts") && executor.at("known_hosts").given().is_none() {
        executor
            .at("known_hosts")
            .warn("host keys are always checked; put this host's into ~/.ssh/known_hosts");
    }
    let totp = |entry: &Section<'_>| {
        Ok(json!({"prompt": entry.at("prompt").text()?.trim(), "secret": entry.at("totp").text()?}))
    };
    let native = json!({
        "type": "ssh",
        "host": executor.at("host").text()?,
        "user": executor.at("username").optional_text()?,
        "port": executor.at("port").optional_text()?,
        "jump": executor.at("tunnel").optional_text()?,
        "identity_file": only_file(&executor.at("client_keys"))?,
        "known_hosts": only_file(&executor.at("known_hosts"))?,
        "config_file": only_file(&executor.at("config"))?,
        "totp": executor.at("mfa_config").given().map(|all| all.items()?.iter().map(totp).collect::<Result<Vec<_>>>()).transpose()?,
        "wrapper": wrapper,
    });
    executor.needless(&["on_disconnect_retry"], "a read is repeated once, and a change never");
    executor.rest().iter().for_each(|option| option.dismiss("set it in ~/.ssh/config"));
    Ok(native)
}

fn only_file(files: &Section<'_>) -> Result<Option<Json>> {
    let all = files.items()?;
    all.iter().skip(1).for_each(|further| {
        further.dismiss("only the first is used; name the others in ~/.ssh/config")
    });
    // ssh expands a tilde itself.
    let path = |file: &Section<'_>| {
        Ok(if file.text()?.starts_with('~') { json!(file.text()?) } else { json!(file.file()?) })
    };
    all.first().map(path).transpose()
}
