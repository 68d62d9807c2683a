//! Stands in for the kubelet: runs each pod's command on this host, at an address of its own.
//!
//! The image `missing` cannot be pulled. A pod stays pending while the file `hold-NAME` exists.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::Time;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tungstenite::handshake::server::{Request, Response};

use super::server::{KUBELET_PORT, PODS, call, items};
use crate::lab::{ROOT, serve, sh};
use crate::support::repository;

pub(super) fn start() {
    std::thread::spawn(serve_exec);
    std::thread::spawn(|| {
        let (mut running, mut addresses) = (BTreeMap::<String, u32>::new(), BTreeMap::new());
        loop {
            let pods = items(&format!("{PODS}?fieldSelector=spec.nodeName%3Dk1"));
            let is_wanted = |uid: &String| {
                let mut living =
                    pods.iter().filter(|pod| !is_over(pod) && pod["status"]["phase"] != "Failed");
                living.any(|pod| pod["metadata"]["uid"] == *uid)
            };
            for (_, pid) in running.extract_if(.., |uid, _| !is_wanted(uid)) {
                sh(&format!("kill -9 {pid}"));
            }
            for pod in &pods {
                let (name, uid) = (text(&pod["metadata"]["name"]), text(&pod["metadata"]["uid"]));
                let report = |status: Value| {
                    call(
                        "PATCH",
                        &format!("{PODS}/{name}/status"),
                        &json!({"metadata": {"uid": uid}, "status": status}),
                    )
                };
                let container = &pod["spec"]["containers"][0];
                if is_over(pod) {
                    call(
                        "DELETE",
                        &format!("{PODS}/{name}"),
                        &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}),
                    );
                } else if container["image"] == "missing" {
                    let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}});
                    report(
                        json!({"containerStatuses": [{"name": container["name"], "state": state}]}),
                    );
                } else if pod["status"]["phase"] == "Pending"
                    && !std::fs::exists(format!("{ROOT}/hold-{name}")).unwrap()
                {
                    // A name keeps its address, as Slurm 22.05 does not follow a node that moves.
                    let next = format!("127.0.5.{}", addresses.len() + 1);
                    let address = addresses.entry(name.clone()).or_insert(next).clone();
                    running.insert(uid.clone(), run(&name, container, &address));
                    let addresses = [json!({"ip": address})];
                    report(
                        json!({"phase": "Running", "podIP": address, "podIPs": addresses, "conditions": [{"type": "Ready", "status": "True"}]}),
                    );
                }
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    });
}

/// A container ends as soon as it is told to, unless a test has it use its grace period.
fn is_over(pod: &Value) -> bool {
    let deleted = pod["metadata"]["deletionTimestamp"].as_str().and_then(Time::parse);
    deleted.is_some_and(|end| {
        end <= Time::now() || !std::fs::exists(format!("{ROOT}/use-grace")).unwrap()
    })
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn run(name: &str, container: &Value, address: &str) -> u32 {
    let list = |key: &str| container[key].as_array().cloned().unwrap_or_default();
    let variables: Vec<(String, String)> =
        list("env").iter().map(|one| (text(&one["name"]), text(&one["value"]))).collect();
    let expand = |word: &Value| {
        variables
            .iter()
            .fold(text(word), |word, (name, value)| word.replace(&format!("$({name})"), value))
    };
    let mut command = Command::new(repository("tests/lab/become"));
    command.args([address, "unshare", "--pid", "--mount-proc", "--kill-child"]);
    serve(
        name,
        command
            .args(list("command").iter().chain(&list("args")).map(expand))
            .envs(variables.clone()),
    )
}

/// Answers the API server's execs by running a shell here. The first byte of a message is its stream.
fn serve_exec() {
    let chain = CertificateDer::pem_file_iter(format!("{ROOT}/certs/apiserver.crt"))
        .unwrap()
        .map(Result::unwrap);
    let key = PrivateKeyDer::from_pem_file(format!("{ROOT}/certs/apiserver.key")).unwrap();
    let tls = Arc::new(
        rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain.collect(), key)
        .unwrap(),
    );
    for link in TcpListener::bind(("127.0.0.1", KUBELET_PORT)).unwrap().incoming() {
        let link = rustls::StreamOwned::new(
            rustls::ServerConnection::new(tls.clone()).unwrap(),
            link.unwrap(),
        );
        let agree = |_: &Request, mut reply: Response| {
            reply
                .headers_mut()
                .insert("Sec-WebSocket-Protocol", "v4.channel.k8s.io".parse().unwrap());
            Ok(reply)
        };
        std::thread::spawn(move || -> Option<()> {
            let (mut socket, mut script) = (tungstenite::accept_hdr(link, agree).ok()?, Vec::new());
            while !script.ends_with(b"exit\n}\n") {
                script.extend(socket.read().ok()?.into_data().strip_prefix(&[0])?);
            }
            let mut shell = Command::new("sh")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            shell.stdin.take().unwrap().write_all(&script).unwrap();
            let output = shell.wait_with_output().unwrap();
            for (stream, bytes) in
                [(1, &output.stdout[..]), (2, &output.stderr), (3, br#"{"status":"Success"}"#)]
            {
                for piece in bytes.chunks(32 << 10) {
                    socket.send([&[stream], piece].concat().into()).ok()?;
                }
            }
            socket.close(None).ok()?;
            std::iter::from_fn(|| socket.read().ok()).last().map(drop)
        });
    }
}
