//! A real sshd that lets root in with the lab's key.

use std::process::Command;

use super::{ROOT, log, serve, sh, wait_for_port};

pub(super) struct Sshd {
    port: u16,
    pid: u32,
}

impl Sshd {
    /// Settings in `extra_conf` outrank the lab's own.
    pub(super) fn start(port: u16, extra_conf: &str) -> Self {
        sh(&format!(
            "[ -e id ] || ssh-keygen -q -t ed25519 -N '' -f id
             ssh-keygen -q -t ed25519 -N '' -f host-{port}
             echo \"[127.0.0.1]:{port} $(cat host-{port}.pub)\" >>known_hosts"
        ));
        let conf = format!(
            "{extra_conf}\nListenAddress 127.0.0.1:{port}\nHostKey {ROOT}/host-{port}\n\
             AuthorizedKeysFile {ROOT}/id.pub\nPidFile none\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv HOME={ROOT}\n"
        );
        let file = format!("{ROOT}/sshd-{port}.conf");
        std::fs::write(&file, conf).unwrap();
        let pid = serve(
            &format!("sshd-{port}"),
            Command::new("/usr/sbin/sshd").args(["-D", "-e", "-f", &file]),
        );
        wait_for_port(port);
        Self { port, pid }
    }

    /// The `executor` section that leads here.
    pub(super) fn executor(&self) -> String {
        format!(
            "{{type: ssh, host: 127.0.0.1, port: {}, user: root, identity_file: {ROOT}/id, known_hosts: \
             {ROOT}/known_hosts, config_file: /dev/null, env: {{SLURM_CONF: {}}}}}",
            self.port,
            super::SLURM_CONF
        )
    }

    pub(super) fn logins(&self) -> usize {
        log(&format!("sshd-{}", self.port)).matches("Accepted publickey").count()
    }

    /// Breaks the open connections, and goes on listening.
    pub(super) fn cut_connections(&self) {
        sh(&format!("kill -9 $(cat /proc/{0}/task/{0}/children)", self.pid));
    }
}
