//! The sinks, against one listener that the real TARDIS also sends to.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::tardis::Tardis;
use super::{isolated, serve, sh, wait_for_port};
use crate::stand_in::{Reply, listen};
use crate::support::{Project, column, wait_until};

#[derive(Default)]
pub(super) struct Heard {
    lines: Vec<String>,
    /// Each request's method and path, and its body.
    calls: Vec<(String, Value)>,
    /// As AUDITOR keeps them.
    pub(super) records: BTreeMap<String, Value>,
    is_down: bool,
    /// Every other request takes effect, and is answered with an error.
    loses_replies: bool,
}

#[derive(Clone, Default)]
pub(super) struct Listener(Arc<Mutex<Heard>>);

impl Listener {
    pub(super) fn start() -> Self {
        let (listener, socket) = (Self::default(), UdpSocket::bind("127.0.0.1:8094").unwrap());
        let (udp, http) = (listener.clone(), listener.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 2000];
            while let Ok(length) = socket.recv(&mut buffer) {
                udp.heard().lines.push(crate::support::text(&buffer[..length]));
            }
        });
        listen(8000, move |request| {
            let body = serde_json::from_str(&request.body).unwrap_or_default();
            let (status, reply) =
                http.heard().answer(format!("{} {}", request.method, request.url), body);
            let headers =
                [("Content-Type", "application/json"), ("X-Elastic-Product", "Elasticsearch")];
            Reply::new(status, &headers, reply)
        });
        listener
    }

    /// Of all alarms that a webhook has told of.
    pub(super) fn alarm_kinds(&self) -> Vec<String> {
        column(&self.heard().calls.iter().map(|(_, body)| body.clone()).collect(), "kind")
    }

    pub(super) fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap()
    }
}

impl Heard {
    fn answer(&mut self, call: String, body: Value) -> (u16, &'static str) {
        if self.is_down {
            return (503, "down");
        }
        let id = body["record_id"].as_str().unwrap_or_default().to_owned();
        let reply = match (call.as_str(), self.records.get_mut(&id)) {
            ("POST /record", Some(_)) => (500, "RECORD_EXISTS"),
            ("POST /record", None) => {
                (self.records.insert(id, body.clone()).map_or(200, |_| 500), "")
            }
            ("PUT /record", Some(record)) => {
                record["stop_time"] = body["stop_time"].clone();
                (200, "")
            }
            ("PUT /record", None) => (404, ""),
            _ => (200, r#"{"version": {"number": "7.17.0"}, "hits": {"total": {"value": 0}}}"#),
        };
        self.calls.push((call, body));
        if self.loses_replies && self.calls.len().is_multiple_of(2) { (504, "") } else { reply }
    }

    /// The form of what was sent of a drone as it became available and as it ended.
    fn forms(&self, id: &str) -> Vec<String> {
        let is_wanted = |text: &String| {
            text.contains(id)
                && ["AvailableState", "\"DownState", "/record"]
                    .iter()
                    .any(|word| text.contains(word))
        };
        let calls = self.calls.iter().map(|(call, body)| {
            let mut body = body.clone();
            body["remote_resource_uuid"] = body["remote_resource_uuid"].is_string().into();
            body["components"]
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.sort_by_key(Value::to_string));
            for key in ["created", "updated", "start_time", "stop_time", "timestamp", "revision"] {
                let whole = body[key].to_string().replace(char::is_numeric, "0");
                body[key] = whole.split(['.', 'Z']).next().unwrap().into();
            }
            format!(
                "{} {body}",
                if call.contains(id) {
                    call.replace(id, "ID").replace(char::is_numeric, "0")
                } else {
                    call.clone()
                }
            )
        });
        let lines = self.lines.iter().map(|line| {
            let (tags, fields) = line.rsplit_once(' ').unwrap();
            format!("{tags} {}", fields.replace(char::is_numeric, ""))
        });
        let mut forms: Vec<_> =
            calls.chain(lines).filter(is_wanted).map(|text| text.replace(id, "ID")).collect();
        forms.sort();
        forms.dedup();
        forms
    }
}

#[test]
fn each_sends_what_the_plug_in_of_tardis_does() {
    isolated(|| {
        let plugins = "SqliteRegistry: {db_file: theirs.db},
    TelegrafMonitoring: {host: 127.0.0.1, port: 8094, default_tags: {team: 'a b,c'}},
    ElasticsearchMonitoring: {host: 127.0.0.1, port: 8000, index: drones, meta: lab},
    Auditor: {host: 127.0.0.1, port: 8000, group: physics, components: {one: {Cores: {HEPSPEC: 1.2}}}}";
        let delays = "api_response_delay: !TardisRandomGauss {mu: 0, sigma: 0}, resource_boot_time: !TardisRandomGauss {mu: 0, sigma: 0}";
        let config = crate::cli::tardis::one_drone_at("FakeSite", delays, "")
            .replace("SqliteRegistry: {db_file: theirs.db}", plugins);
        let listener = Listener::start();
        let ended = || {
            listener
                .heard()
                .records
                .iter()
                .find(|(_, record)| !record["stop_time"].is_null())
                .map(|(id, _)| id.clone())
        };
        let forms_of_a_life = || {
            let id = crate::support::wait_for("a drone has ended", ended);
            wait_until("all three have told of it", || listener.heard().forms(&id).len() == 6);
            std::mem::take(&mut *listener.heard()).forms(&id)
        };

        let config = config.replace("quota: 9", "quota: 9, drone_minimum_lifetime: 2");
        let project = Project::new(&config);
        let tardis = Tardis::start(&project);
        let theirs = forms_of_a_life();
        drop(tardis);

        let project = Project::new(&config);
        let _manager = project.start();
        assert_eq!(forms_of_a_life(), theirs);
    });
}

fn project(sinks: &str) -> Project {
    Project::new(&format!(
        "name: test
interval: 100ms
keep_history: 1ms
batch_system: {{type: fake, allocation: {{mean: 1}}, utilisation: {{mean: 1}}}}
demand: {{type: queue, min_cores: 6}}
sites: {{Lab: {{type: fake, machine_types: {{two: {{cores: 2, memory: 4GiB}}}}}}}}
sinks: {sinks}"
    ))
}

#[test]
fn no_record_is_lost_or_doubled_by_an_outage_lost_replies_or_a_crash() {
    isolated(|| {
        let listener = Listener::start();
        listener.heard().is_down = true;
        // One that takes a connection and never answers.
        let _deaf = std::net::TcpListener::bind("127.0.0.1:9200").unwrap();
        let project = project(
            "{books: {type: auditor, url: 'http://127.0.0.1:8000'}, search: {type: elasticsearch, url: 'http://127.0.0.1:9200', index: a}}",
        );
        let mut all = Vec::new();
        for _ in 0..2 {
            let _killed = project.start();
            wait_until("it leads", || project.json(&["status"])["manager"]["running"] == true);
            project.stdout(&["unpause"]);
            wait_until("three drones serve", || project.count("available") == 3);
            all.extend(project.drones().into_iter().map(|(id, _)| id));
            project.stdout(&["wind-down"]);
            wait_until("the outage shows", || project.has_alarm("sink"));
        }
        *listener.heard() = Heard { loses_replies: true, ..Heard::default() };
        let crashed = project.start();
        wait_until("some have come", || listener.heard().records.len() >= 2);
        drop(crashed);
        listener.heard().loses_replies = false;
        let _manager = project.start();

        let ended = || {
            listener
                .heard()
                .records
                .iter()
                .filter(|(_, it)| it["stop_time"].is_string())
                .map(|(id, _)| id.clone())
                .collect::<Vec<_>>()
        };
        all.sort();
        wait_until("each has its end", || ended() == all);
        for (id, record) in &listener.heard().records {
            let story = project.json(&["history", id]);
            let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            let [requested, available] = [0, 3].map(|step| time(&story["steps"][step]["at"]));
            assert!(
                (requested..=available).contains(&time(&record["start_time"])),
                "{record} {story}"
            );
            assert_eq!(record["stop_time"], story["ended"]);
            assert_eq!(column(&record["components"], "amount"), ["2", "4"]);
        }
    });
}

#[test]
fn a_webhook_hears_of_an_alarm_once_and_of_its_end_and_its_url_is_never_shown() {
    isolated(|| {
        let listener = Listener::start();
        let project = project(
            "{pager: {type: webhook, url: 'http://127.0.0.1:8000/hunter2'}, gone: {type: webhook, url: 'http://127.0.0.1:1/hunter2'}}",
        );
        let good = project.read("dronekeeper.yaml");
        let told = || {
            let heard = listener.heard();
            let about = heard
                .calls
                .iter()
                .filter(|(call, body)| call == "POST /hunter2" && body["kind"] == "reload");
            about.map(|(_, body)| json!([body["manager"], body["status"]])).collect::<Vec<_>>()
        };
        let manager = project.start();
        wait_until("it runs", || project.count("available") == 3);
        project.write("dronekeeper.yaml", format!("{good}\nnonsense: 1"));
        manager.reload();
        wait_until("the other one's trouble is told too", || {
            listener.heard().calls.iter().any(|(_, body)| body["subject"] == "gone")
        });
        project.write("dronekeeper.yaml", &good);
        manager.reload();
        wait_until("it has cleared", || told().len() > 1);
        assert_eq!(told(), [json!(["test", "raised"]), json!(["test", "cleared"])]);
        assert!(!(project.read("log") + &project.stdout(&["check", "--json"])).contains("hunter2"));
    });
}

#[test]
fn auditor_is_reached_over_tls_with_a_client_certificate() {
    isolated(|| {
        sh("key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.pem
            for who in server client; do
                openssl req -x509 $key -CA ca.pem -CAkey ca.key -subj /CN=$who -addext subjectAltName=IP:127.0.0.1 \\
                    -addext basicConstraints=CA:false -keyout $who.key -out $who.pem
            done");
        let server = "sleep infinity | openssl s_server -accept 127.0.0.1:8443 -cert server.pem -key server.key -CAfile ca.pem -Verify 1 -verify_return_error";
        serve("tls", Command::new("sh").args(["-c", server]).current_dir(super::ROOT));
        wait_for_port(8443);
        let files = "ca_file: /run/lab/ca.pem, cert_file: /run/lab/client.pem, key_file: /run/lab/client.key";
        let project = project(&format!(
            "{{books: {{type: auditor, url: 'https://127.0.0.1:8443', {files}}}}}"
        ));
        let _manager = project.start();
        wait_until("a record arrives", || {
            ["CN = client", "POST /record"].iter().all(|words| super::log("tls").contains(words))
        });
    });
}
