//! The one connection that all sessions share: the system's `ssh` as a control master.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use dronekeeper_api::excerpt;
use tempfile::TempDir;
use tokio::process::Command;

use super::Answers;
use crate::SshConfig;
use crate::process::Process;

/// A shell script that runs ssh, and kills the process group when its own standard input closes.
/// The manager holds the other end of that pipe, so the connection cannot outlive a manager that
/// was killed.
const LIFELINE: &str = r#"exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@""#;

/// Given on the command line, these outrank ssh_config.
const OPTIONS: [&str; 8] = [
    "NumberOfPasswordPrompts=1",
    "PasswordAuthentication=no",
    "StrictHostKeyChecking=yes",
    "ControlPersist=no",
    "ForkAfterAuthentication=no",
    "ClearAllForwardings=yes",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];

pub(super) struct Master {
    process: Process,
    folder: TempDir,
}

impl Master {
    pub(super) async fn connect(config: &SshConfig, answers: &Answers) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("dronekeeper-ssh").tempdir();
        let folder = folder.map_err(|error| format!("no folder for ssh's socket: {error}"))?;
        let mut ssh = Command::new("sh");
        // ssh logs to a file. Nobody reads its pipes while it runs, and a full pipe would stall the
        // connection.
        ssh.args(["-c", LIFELINE, "sh", "ssh", "-M", "-N", "-E"]).arg(folder.path().join("log"));
        ssh.arg("-S").arg(folder.path().join("socket"));
        ssh.args(["-o", if answers.is_empty() { "BatchMode=yes" } else { "BatchMode=no" }]);
        if !answers.is_empty() {
            ssh.envs(answers.variables(folder.path()).await.map_err(|error| error.to_string())?);
        }
        ssh.args(["-o", "IgnoreUnknown=ForkAfterAuthentication"]);
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(destination(config));
        let process = Process::spawn(&mut ssh).map_err(|error| error.to_string())?;

        let mut master = Self { process, folder };
        while !master.socket().exists() {
            if master.process.has_exited() {
                return Err(master.last_words().await);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(master)
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    pub(super) fn is_alive(&mut self) -> bool {
        self.socket().exists() && !self.process.has_exited()
    }

    async fn last_words(self) -> String {
        let stderr = self.process.finish().await.map(|exit| exit.stderr).unwrap_or_default();
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        // Keep the last two lines. For a changed host key ssh prints a page of warnings, and only
        // the end says what matters.
        let mut lines: Vec<&str> = stderr.lines().chain(log.lines()).rev().take(2).collect();
        lines.reverse();
        excerpt(&lines.join(" "))
    }
}

fn destination(config: &SshConfig) -> Vec<OsString> {
    let known_hosts = config
        .known_hosts
        .as_ref()
        .map(|file| format!("UserKnownHostsFile=\"{}\"", file.display()));
    let options: [(&str, Option<OsString>); 7] = [
        ("-F", config.config_file.as_ref().map(Into::into)),
        ("-i", config.identity_file.as_ref().map(Into::into)),
        ("-o", known_hosts.map(Into::into)),
        ("-J", config.jump.as_ref().map(Into::into)),
        ("-l", config.user.as_ref().map(Into::into)),
        ("-p", config.port.map(|port| port.to_string().into())),
        ("--", Some(config.host.clone().into())),
    ];
    options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}
