//! The HTTP API, on the simulated cluster.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::manager::STEADY;
use super::orders::TWO_SITES;
use crate::client::{API, Client, READ_TOKEN, TOKEN, project};
use crate::support::{Project, column, wait_until};

#[test]
fn every_route_needs_a_token_and_every_order_the_right_one() {
    let project = project(TWO_SITES);
    let (_manager, client) = (project.start(), Client::of(&project));
    wait_until("all are available", || client.count("available") == 4);
    let id = &project.drones()[0].0;
    let description: Value = serde_json::from_str(&client.open("/openapi.json").1).unwrap();
    let mut tried = (0, 0);
    for (path, methods) in description["paths"].as_object().unwrap() {
        let path = &path.replace("{id}", id);
        if !path.starts_with("/api") {
            assert_eq!(client.open(path).0, 200, "{path}");
            continue;
        }
        let method = if methods["post"].is_object() { "POST" } else { "GET" };
        let status = |authorization: &str| client.send(method, path, Some(authorization), "").0;
        assert_eq!(client.send(method, path, None, "").0, 401, "{path}");
        assert_eq!(
            client.send(method, &format!("{path}?token={TOKEN}"), None, "").0,
            401,
            "{path}"
        );
        for wrong in [
            "Bearer",
            "Bearer wrong",
            &format!("Bearer {TOKEN}x"),
            &format!("Bearer {}", &TOKEN[..5]),
            &format!("Basic {TOKEN}"),
            TOKEN,
        ] {
            assert_eq!(status(wrong), 401, "{path} with {wrong}");
        }
        assert_eq!(
            status(&format!("bearer {READ_TOKEN}")),
            if method == "GET" { 200 } else { 403 },
            "{path}"
        );
        *(if method == "GET" { &mut tried.0 } else { &mut tried.1 }) += 1;
    }
    assert_eq!(tried, (12, 6));
    assert_eq!(client.open("/api/v2/anything").0, 401);
    assert_eq!(client.get("orders")["orders"], json!([]));
    let shown = project.read("log") + &project.stdout(&["check", "--json"]);
    assert!(!shown.contains(TOKEN) && !shown.contains(READ_TOKEN));
}

#[test]
fn drones_come_in_pages_and_agree_with_status() {
    let project = project(STEADY);
    let (_manager, client) = (project.start(), Client::of(&project));
    wait_until("all are available", || client.count("available") == 50);
    let (mut paged, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page = client.get(&format!("drones?limit=25&site=sim&after={cursor}"));
        assert_eq!((page["drones"].as_array().unwrap().len(), &page["total"]), (25, &json!(50)));
        paged.extend(column(&page["drones"], "id"));
        after = page["next"].as_str().map(str::to_owned);
    }
    let mut all = column(&project.json(&["status"])["drones"], "id");
    all.sort();
    assert_eq!(paged, all);
    assert_eq!(
        column(&client.get(&format!("drones?search={}", &all[7][4..]))["drones"], "id"),
        [all[7].as_str()]
    );
    for bad in ["limit=0", "limit=10001", "limit=x", "state=busy", "stat=available"] {
        let (status, reply) = client.call("GET", &format!("drones?{bad}"), "");
        assert!(status == 400 && reply["error"].is_string(), "{bad}");
    }
}

#[test]
fn orders_are_carried_out_and_unclear_ones_are_not() {
    let project = project(TWO_SITES);
    let (_manager, client) = (project.start(), Client::of(&project));
    wait_until("all are available", || client.count("available") == 4);
    for (path, body, status) in [
        ("drain", "", 400),
        ("drain", r#"{"force": true}"#, 400),
        ("drain", r#"{"drones": [], "force": true}"#, 400),
        ("drain", r#"{"site": "nowhere"}"#, 404),
        ("drones/near-0000000000/drain", "", 404),
        ("pause", r#"{"sight": "near"}"#, 400),
        ("pause?site=near", "", 400),
        ("wind-down", "[true]", 400),
        ("wind-down", "force", 400),
    ] {
        assert_eq!(client.call("POST", path, body).0, status, "{path} {body}");
    }
    assert_eq!(client.get("orders")["orders"], json!([]));

    assert_eq!(client.call("POST", "pause", r#"{"site": "near"}"#).0, 202);
    let id = &column(&client.get("drones?site=near")["drones"], "id")[0];
    let (status, receipt) = client.call("POST", &format!("drones/{id}/drain"), "");
    assert_eq!((status, &receipt["drones"]), (202, &json!([id])));
    wait_until("it has ended", || client.get(&format!("drones/{id}"))["ended"].is_string());
    wait_until("the other site has replaced it", || {
        client.get("drones?site=far&state=available")["total"] == 3
    });
    assert_eq!(column(&client.get("sites")["sites"], "health"), ["paused", "ok"]);

    client.call("POST", "wind-down", r#"{"force": true}"#);
    wait_until("none is left", || client.get("drones")["total"] == 0);
    assert_eq!(column(&client.get("orders")["orders"], "by"), ["the API from 127.0.0.1"; 4]);
    assert_eq!(client.get("history?by=all&since=1h")["total"]["drones"], 5);
    client.call("POST", "unpause", "");
    wait_until("the pool is back", || client.get("plan")["supply_cores"] == 16);
}

#[test]
fn slow_and_greedy_clients_are_cut_off_and_hold_up_nobody() {
    let project = project(&STEADY.replace("boot_time", "lifetime: 200ms, boot_time"));
    let (_manager, client) = (project.start(), Client::of(&project));
    let begin = |text: &str| {
        let mut link = TcpStream::connect(&client.url["http://".len()..]).unwrap();
        let _may_be_cut_off = link.write_all(text.as_bytes());
        link
    };
    let rest = |mut link: TcpStream| {
        let mut reply = Vec::new();
        let _closed_or_reset = link.read_to_end(&mut reply);
        crate::support::text(&reply)
    };
    let post = |length| {
        format!(
            "POST /api/v1/pause HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n"
        )
    };

    let idlers: Vec<TcpStream> = (0..300).map(|_| begin("GET /healthz HTTP/1.1\r\n")).collect();
    let unfinished = begin(&(post(100) + "{"));
    wait_until("the probe gets through", || client.open("/healthz").0 == 200);
    wait_until("the pool turns over", || project.query("SELECT id FROM history").len() >= 50);

    let length = (1 << 20) + 1;
    assert!(rest(begin(&(post(length) + &" ".repeat(length)))).starts_with("HTTP/1.1 413"));
    assert!(
        rest(begin(&format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(32 << 10))))
            .starts_with("HTTP/1.1 431")
    );
    assert!(rest(unfinished).starts_with("HTTP/1.1 408"));
    assert!(idlers.into_iter().all(|link| !rest(link).contains("200 OK")));
    assert_eq!(client.get("orders")["orders"], json!([]));
}

#[test]
fn a_reload_changes_the_token_and_readiness_follows_the_batch_system() {
    let project =
        project("name: test\ninterval: 50ms\nbatch_system: {type: slurm}\ndemand: {type: queue}");
    project.script("bin/scontrol", "exit 1");
    let (manager, client) = (project.start(), Client::of(&project));
    wait_until("it is alive", || client.open("/healthz").0 == 200);
    wait_until("it leads", || client.call("GET", "status", "").0 == 200);
    assert_eq!(
        client.open("/readyz"),
        (503, "there is no fresh view of the batch system\n".to_owned())
    );
    assert_eq!(client.call("GET", "jobs/1", "").0, 503);

    project.write("api.token", "another");
    manager.reload();
    wait_until("the old token is refused", || client.call("GET", "sites", "").0 == 401);
    assert_eq!(client.send("GET", "/api/v1/sites", Some("Bearer another"), "").0, 200);
}

#[test]
fn no_server_starts_without_a_sound_token() {
    let real = "name: test\nbatch_system: {type: slurm}\ndemand: {type: queue}\napi: {}";
    assert!(Project::new(real).failure(&["run"], 2).contains("api.token_file: is required"));
    let exposed = format!("{STEADY}api: {{listen: '0.0.0.0:0'}}");
    assert!(Project::new(&exposed).failure(&["check"], 2).contains("api.token_file: is required"));
    assert!(
        Project::new(&format!("{API}{STEADY}")).failure(&["run"], 2).contains("cannot be read")
    );
    let long = "x".repeat(5000);
    for (token, cause) in [
        ("\n", "one word"),
        ("a\nb", "one word"),
        ("a\0b\0", "not UTF-8"),
        (READ_TOKEN, "same token"),
        (&long, "limit of 4 KiB"),
    ] {
        let project = project(STEADY);
        project.write("api.token", token);
        assert!(project.failure(&["run"], 2).contains(cause), "{token}");
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, project) = (taken.local_addr().unwrap().to_string(), project(STEADY));
    project.write(
        "dronekeeper.yaml",
        project.read("dronekeeper.yaml").replace("127.0.0.1:0", &address),
    );
    let message = project.failure(&["run"], 1);
    assert!(message.contains(&address) && message.contains("in use"), "{message}");
}
