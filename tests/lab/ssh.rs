//! The SSH executor, against a real sshd.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Command, Context, ExecError, Executor};
use dronekeeper_executor::ExecutorConfig;
use futures_util::future::join_all;
use serde_json::json;

use super::sshd::Sshd;
use super::{ROOT, isolated, sh};
use crate::support::{text, wait_until};

fn executor(keys: serde_json::Value, timeout: Duration) -> Arc<dyn Executor> {
    let mut ssh = json!({
        "host": "127.0.0.1", "port": 2222, "identity_file": "id", "known_hosts": "known_hosts", "config_file": "/dev/null"
    });
    ssh.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let mut config: ExecutorConfig = serde_json::from_value(json!({ "ssh": ssh })).unwrap();
    let context =
        Context { name: &"test".into(), folder: Path::new(ROOT), interval: timeout, timeout };
    config.resolve(&context).unwrap();
    config.build(&context).unwrap()
}

fn in_lab(test: impl Future<Output = ()>) {
    isolated(|| tokio::runtime::Runtime::new().unwrap().block_on(test));
}

const LONG: Duration = Duration::from_secs(120);

#[test]
fn words_secrets_and_exit_codes_arrive_as_they_are() {
    in_lab(async {
        sh("echo 'echo chatter from the login shell' >.bashrc");
        let _sshd = Sshd::start(2222, "");
        let ssh = executor(json!({"env": {"TOKEN": "s3cret '$x"}}), LONG);
        let hostile = "a b'\"; $(touch pwned) `id` \n\u{1f}\\ ü";
        let script =
            r#"printf '%s|%s' "$1" "$TOKEN"; cat /proc/[0-9]*/cmdline >/run/lab/seen; exit 255"#;
        let output =
            ssh.run(&Command::read("sh").args(["-c", script, "sh", hostile])).await.unwrap();
        assert_eq!((text(&output.stdout), output.code), (format!("{hostile}|s3cret '$x"), 255));
        assert_eq!(sh("grep -c s3cret seen || true"), "0");
    });
}

#[test]
fn two_hundred_commands_queue_under_any_session_limit() {
    in_lab(async {
        for (port, limit) in [(2222, 10), (2223, 1)] {
            let sshd = Sshd::start(port, &format!("MaxSessions {limit}"));
            let ssh = executor(json!({ "port": port }), LONG);
            let script = format!("echo >>/run/lab/ran-{port}");
            let command = Command::change("sh").args(["-c", &script]);
            let results = join_all((0..200).map(|_| ssh.run(&command))).await;
            assert!(
                results.iter().all(|result| result.as_ref().is_ok_and(|output| output.code == 0)),
                "{results:?}"
            );
            assert_eq!((sh(&format!("wc -l <ran-{port}")), sshd.logins()), ("200".to_owned(), 1));
        }
    });
}

#[test]
fn a_broken_link_repeats_a_read_but_never_a_change() {
    in_lab(async {
        let sshd = Arc::new(Sshd::start(2222, ""));
        let ssh = executor(json!({}), LONG);
        for (kind, name) in
            [(Command::change as fn(&'static str) -> Command, "change"), (Command::read, "read")]
        {
            let script =
                format!("cd /run/lab; echo >>{name}; [ $(wc -l <{name}) = 2 ] || sleep 100");
            let cutter = sshd.clone();
            let cut = tokio::task::spawn_blocking(move || {
                wait_until("the command runs", || Path::new(ROOT).join(name).exists());
                cutter.cut_connections();
            });
            let result = ssh.run(&kind("sh").args(["-c", &script])).await;
            cut.await.unwrap();
            let runs = sh(&format!("wc -l <{name}"));
            match name {
                "change" => assert!(
                    matches!(result, Err(ExecError::CutOff { .. })) && runs == "1",
                    "{result:?}"
                ),
                _ => assert!(result.is_ok() && runs == "2", "{result:?}"),
            }
        }
        sshd.cut_connections();
        let read = Command::read("true");
        let results = join_all((0..50).map(|_| ssh.run(&read))).await;
        assert!(results.iter().all(Result::is_ok), "{results:?}");
        assert_eq!(sshd.logins(), 4, "one login for each broken link");
    });
}

#[test]
fn a_time_out_ends_the_remote_command() {
    in_lab(async {
        let _sshd = Sshd::start(2222, "");
        let ssh = executor(json!({}), Duration::from_secs(5));
        let result = ssh
            .run(&Command::change("sh").args(["-c", "echo $$ >/run/lab/pid; exec sleep 600"]))
            .await;
        assert!(matches!(result, Err(ExecError::TimedOut { .. })), "{result:?}");
        wait_until("the command is gone", || sh("[ -e /proc/$(cat pid) ] || echo gone") == "gone");
    });
}

#[test]
fn an_unknown_host_key_is_refused_whatever_ssh_config_says() {
    in_lab(async {
        let sshd = Sshd::start(2222, "");
        sh("echo 'StrictHostKeyChecking no' >lax; touch empty");
        let ssh = executor(json!({"known_hosts": "empty", "config_file": "lax"}), LONG);
        let error = ssh.run(&Command::change("true")).await.unwrap_err();
        assert!(matches!(error, ExecError::NotStarted { .. }));
        assert!(error.to_string().contains("Host key verification failed"), "{error}");
        assert_eq!(sshd.logins(), 0);
    });
}

#[test]
fn ssh_config_and_its_jump_host_are_honoured() {
    in_lab(async {
        let (gate, head) = (Sshd::start(2222, ""), Sshd::start(2223, ""));
        sh(
            "printf '%s\n' 'Host gate' 'Port 2222' 'Host head' 'Port 2223' 'ProxyJump gate' 'Host *' \
            'HostName 127.0.0.1' 'IdentityFile /run/lab/id' 'UserKnownHostsFile /run/lab/known_hosts' >config",
        );
        let keys = json!({"host": "head", "port": null, "identity_file": null, "known_hosts": null, "config_file": "config"});
        let output = executor(keys, LONG)
            .run(&Command::read("printenv").args(["SSH_CONNECTION"]))
            .await
            .unwrap();
        assert!(text(&output.stdout).ends_with(" 2223\n"));
        assert_eq!((gate.logins(), head.logins()), (1, 1));
    });
}

#[test]
fn totp_answers_the_prompt_and_a_second_login_gets_a_new_code() {
    in_lab(async {
        // The secret of RFC 6238, in hex for the server and as an enrolment page shows it.
        sh("mkdir pam; mount --bind pam /etc/pam.d
            printf '%s\n' 'auth required pam_oath.so usersfile=/run/lab/oath window=2' 'account required pam_permit.so' \
                'session required pam_permit.so' >pam/sshd
            echo 'HOTP/T30/6 root - 3132333435363738393031323334353637383930' >oath
            echo 'gezd gnbv gy3t qojq gezd gnbv gy3t qojq' >secret; echo AAAAAAAA >wrong");
        let conf = "UsePAM yes\nPermitRootLogin yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive";
        let sshd = Sshd::start(2222, conf);
        let with = |file: &str| {
            let entries = json!([{"prompt": "Other token", "secret_file": "wrong"}, {"prompt": "One-time password", "secret_file": file}]);
            executor(json!({ "totp": entries }), LONG)
        };
        let read = Command::read("true");
        for denied in [executor(json!({}), LONG), with("wrong")] {
            assert!(denied.run(&read).await.unwrap_err().to_string().contains("Permission denied"));
        }
        let ssh = with("secret");
        ssh.run(&read).await.unwrap();
        sshd.cut_connections();
        ssh.run(&read).await.unwrap();
        assert_eq!(super::log("sshd-2222").matches("Accepted keyboard-interactive").count(), 2);
    });
}

#[test]
fn a_key_restricted_to_a_wrapper_gets_the_command_on_standard_input() {
    in_lab(async {
        let sshd = Sshd::start(2222, "MaxSessions 1");
        sh(r#"sed -i 's|^|restrict,command="/run/lab/wrapper" |' id.pub
              printf '%s\n' '#!/bin/bash' '[ "$SSH_ORIGINAL_COMMAND" = /run/lab/wrapper ] || exit 99' 'read -r line' \
                  'echo "$line" >>/run/lab/vetted; eval "$line"' >wrapper; chmod +x wrapper"#);
        let ssh = executor(json!({"wrapper": "/run/lab/wrapper", "env": {"V": "x y"}}), LONG);
        let command = Command::change("sh").args(["-c", "echo $V $0; exit 3", "$(oops)"]);
        for output in join_all((0..30).map(|_| ssh.run(&command))).await {
            let output = output.unwrap();
            assert_eq!((text(&output.stdout).as_str(), output.code), ("x y $(oops)\n", 3));
        }
        assert_eq!((sh("wc -l <vetted"), sshd.logins()), ("30".to_owned(), 1));
        assert!(
            executor(json!({}), LONG).run(&command).await.is_err(),
            "the key is good for nothing else"
        );
    });
}
