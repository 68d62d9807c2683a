//! A stand-in for Keystone and Nova, after their API references and the real ones' replies.

use serde_json::{Value, json};

use super::{Account, PAGE, StandIn, Vm};
use crate::lab::isolated;
use crate::stand_in::Request;
use crate::support::{Project, column, wait_until};

pub(in crate::lab) const AUTH: &str = "auth_url: 'http://127.0.0.1:5000/v3', username: lab, password: hunter2, project_name: lab, user_domain_name: Default, project_domain_name: Default";
const SERVER_KEYS: [&str; 10] = [
    "block_device_mapping",
    "block_device_mapping_v2",
    "name",
    "flavorRef",
    "imageRef",
    "networks",
    "key_name",
    "metadata",
    "user_data",
    "config_drive",
];

pub(in crate::lab) fn start() -> StandIn {
    StandIn::start(5000, answer)
}

fn refusal(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"error": {"code": status, "message": message}}))
}

fn log_in(account: &mut Account, auth: &Value) -> (u16, Value) {
    let (identity, domain) = (&auth["identity"], json!({"name": "Default"}));
    let is_right = match identity["methods"][0].as_str() {
        Some("password") => {
            identity["password"]["user"]
                == json!({"name": "lab", "password": "hunter2", "domain": domain})
                && auth["scope"] == json!({"project": {"name": "lab", "domain": domain}})
        }
        Some("application_credential") => {
            identity["application_credential"] == json!({"id": "123", "secret": "hunter2"})
                && auth["scope"].is_null()
        }
        _ => false,
    };
    if !is_right {
        return refusal(401, "The request you have made requires authentication.");
    }
    account.issued.push("valid".into());
    let endpoint = |interface, region, path| json!({"interface": interface, "region": region, "region_id": region, "url": format!("http://127.0.0.1:5000/{path}")});
    let endpoints = [
        endpoint("public", "One", "nova"),
        endpoint("internal", "One", "nowhere"),
        endpoint("internal", "Two", "nowhere"),
    ];
    let catalog = json!([{"type": "compute", "name": "nova", "endpoints": endpoints}]);
    (
        201,
        json!({"token": {"issued_at": "2100-01-01T00:00:00.000000Z", "expires_at": "2100-01-01T01:00:00.000000Z", "catalog": catalog}}),
    )
}

fn shown(id: &str, machine: &Vm) -> Value {
    let (status, host, launched) = match (machine.has_room, machine.looks) {
        (_, ..2) => ("BUILD", "", None),
        (true, _) => ("ACTIVE", "c47c", Some("2100-01-01T00:00:00.000000")),
        (false, _) => ("ERROR", "", None),
    };
    let addresses = json!({"private": [
        {"addr": "127.0.0.9", "OS-EXT-IPS:type": "floating"},
        {"addr": "::1", "OS-EXT-IPS:type": "fixed"},
        {"addr": machine.address, "OS-EXT-IPS:type": "fixed"},
    ]});
    let metadata = machine.order["metadata"].as_object().cloned().unwrap_or_default();
    json!({"id": id, "name": machine.order["name"], "status": status, "hostId": host, "metadata": metadata, "addresses": addresses, "OS-SRV-USG:launched_at": launched})
}

fn page(account: &mut Account, marker: Option<&str>) -> Value {
    account.later_pages += usize::from(marker.is_some());
    let older = account
        .machines
        .iter_mut()
        .rev()
        .filter(|(id, _)| marker.is_none_or(|marker| id.as_str() < marker));
    let look = |(id, machine): (&String, &mut Vm)| {
        machine.looks += 1;
        shown(id, machine)
    };
    let servers: Vec<_> = older.take(PAGE).map(look).collect();
    let links = (servers.len() == PAGE).then(|| {
        ("servers_links", json!([{"rel": "next", "href": "http://127.0.0.1:1/behind-the-proxy"}]))
    });
    [("servers", json!(servers))].into_iter().chain(links).collect()
}

/// Of a server that had booted from a volume, and had three more.
fn snapshot() -> Value {
    let volume = |name: &str, boot_index: Option<u8>, goes: bool| {
        json!({
            "source_type": "snapshot", "destination_type": "volume", "snapshot_id": format!("of-{name}"), "device_name": format!("/dev/{name}"),
            "boot_index": boot_index, "delete_on_termination": goes, "volume_size": 9, "disk_bus": null, "volume_id": null, "tag": null,
        })
    };
    let volumes = [
        volume("vda", Some(0), false),
        volume("vdb", None, false),
        volume("vdc", None, true),
        volume("vdd", None, false),
    ];
    json!({"image": {"id": "snapshot", "metadata": {"bdm_v2": "True", "root_device_name": "/dev/vda", "block_device_mapping": volumes}}})
}

fn answer(account: &mut Account, request: &Request) -> (u16, Value) {
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let number = request
        .header("X-Auth-Token")
        .strip_prefix("token-")
        .and_then(|number| number.parse::<usize>().ok());
    let (method, url) = (request.method.as_str(), request.url.as_str());
    let rest = url.strip_prefix("/nova/servers").unwrap_or_default().trim_start_matches('/');
    let id = rest.trim_end_matches("/action");
    match (method, rest) {
        ("POST", _) if !request.header("Content-Type").starts_with("application/json") => {
            refusal(415, "Unsupported Content-Type")
        }
        ("POST", _) if url == "/v3/auth/tokens" => log_in(account, &body["auth"]),
        _ if number.is_none_or(|number| account.issued[number - 1] != "valid") => {
            refusal(401, "The request you have made requires authentication.")
        }
        ("GET", _) if url == "/nova/images/snapshot" => (200, snapshot()),
        ("GET", _) if url == "/nova/images/hidden" => refusal(403, "Policy does not allow this."),
        ("GET", _) if url.starts_with("/nova/images/") => (200, json!({"image": {"metadata": {}}})),
        _ if !url.starts_with("/nova/servers") => refusal(404, "The resource could not be found."),
        ("GET", _) if rest.starts_with("detail") => {
            (200, page(account, rest.strip_prefix("detail?marker=")))
        }
        ("POST", "") => {
            let server = &body["server"];
            let is_valid =
                server.as_object().unwrap().keys().all(|key| SERVER_KEYS.contains(&key.as_str()))
                    && server["metadata"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .all(|(_, value)| value.as_str().is_some_and(|text| text.len() <= 255));
            match server["flavorRef"].as_str().filter(|_| is_valid && server["name"].is_string()) {
                None => refusal(400, "Invalid input for field/attribute server."),
                Some("over") => refusal(
                    403,
                    "Quota exceeded for cores: Requested 1, but already used 0 of 0 cores",
                ),
                Some(flavor) => (
                    202,
                    json!({"server": {"id": account.make(server.clone(), server["user_data"].as_str(), flavor != "full")}}),
                ),
            }
        }
        ("GET", _) if let Some(machine) = account.machines.get_mut(id) => {
            machine.looks += 1;
            let mut server = shown(id, machine);
            if server["status"] == "ERROR" {
                server["fault"] = json!({"code": 500, "message": "No valid host was found. "});
            }
            (200, json!({"server": server}))
        }
        ("DELETE", _) if account.end(id) => (204, Value::Null),
        _ => refusal(404, &format!("Instance {id} could not be found.")),
    }
}

#[test]
fn it_scales_slurm_through_a_lost_reply_an_expired_token_and_pages() {
    isolated(|| {
        let cloud = start();
        let keys = format!("type: openstack, auth: {{{AUTH}}}, address_from: private");
        cloud.scales_real_slurm(&keys, "flavorRef", || {
            cloud.account().issued.fill("expired".into())
        });
        assert_eq!(
            cloud.account().issued,
            ["expired", "expired", "valid"],
            "one for the check, and two for the manager"
        );
    });
}

#[test]
fn a_server_of_tardis_is_taken_over_and_ours_is_asked_for_alike() {
    isolated(|| {
        let options = "flavorRef: one, imageRef: debian, networks: [{uuid: net}], key_name: ops, user_data: boot";
        start().follows_tardis("OpenStack", AUTH, options, &["metadata"]);
    });
}

#[test]
fn clouds_yaml_is_read_and_what_is_wrong_with_it_is_named() {
    isolated(|| {
        let _cloud = start();
        let project = Project::new(
            "name: test\nbatch_system: {type: simulated}\ndemand: {type: queue}\n\
             sites: {Lab: {type: openstack, cloud: lab, machine_types: {one: {cores: 1, memory: 1GiB, options: {flavorRef: 1, adminPass: hunter2}}}}}",
        );
        let clouds = "\u{feff}clouds:\r\n  lab:\r\n    auth_type: v3applicationcredential\r\n    identity_api_version: 3\r\n    \
                      auth: {auth_url: 'http://127.0.0.1:5000/', application_credential_id: 123}\r\n";
        project.write("clouds.yaml", clouds);
        assert!(
            project
                .failure(&["check"], 2)
                .contains("in clouds.yaml, application_credential_secret: is required")
        );
        project.write(
            "secure.yaml",
            "clouds: {lab: {auth: {application_credential_secret: hunter2}}}",
        );
        assert!(!project.stdout(&["check", "--connect", "--json"]).contains("hunter2"));
        let by_password = "auth_url: 'http://127.0.0.1:5000', username: lab, password: hunter2, project_name: lab, domain_name: Default";
        project.write("clouds.yaml", format!("clouds: {{lab: {{auth: {{{by_password}}}}}}}"));
        project.stdout(&["check", "--connect"]);
        for (old, new, cause) in [
            ("  lab:", "  other:", "has only other"),
            ("identity_api_version: 3", "verify: false", "TLS is always verified"),
            (
                "v3applicationcredential",
                "v3oidcpassword",
                "auth_type v3oidcpassword is not supported",
            ),
            ("identity_api_version: 3", "verify: hunter2", "line 4 is not as a clouds.yaml has it"),
            (
                "123",
                "124",
                "Keystone: The request you have made requires authentication. (HTTP 401)",
            ),
            ("identity_api_version: 3", "region_name: Three", "set `region` to one of One"),
            ("identity_api_version: 3", "interface: internal", "set `region` to one of One, Two"),
        ] {
            project.write("clouds.yaml", clouds.replace(old, new));
            let output = project.run(&["check", "--connect"]);
            let said = crate::support::text(&[output.stdout, output.stderr].concat());
            assert!(
                !output.status.success() && said.contains(cause) && !said.contains("hunter2"),
                "{new}: {said}"
            );
        }
    });
}

#[test]
fn a_site_with_drones_may_name_its_region_but_not_move() {
    isolated(|| {
        let _cloud = start();
        let config = format!(
            "name: test\nbatch_system: {{type: simulated}}\ndemand: {{type: queue, min_cores: 1, max_cores: 1}}\n\
             sites: {{Lab: {{type: openstack, auth: {{{AUTH}}}, machine_types: {{one: {{cores: 1, memory: 1GiB, options: {{flavorRef: 1}}}}}}}}}}"
        );
        let project = Project::new(&config);
        let _manager = project.start();
        wait_until("it has a drone", || project.drones().len() == 1);
        project.write("dronekeeper.yaml", config.replace("auth:", "region: One, auth:"));
        project.stdout(&["check"]);
        project
            .write("dronekeeper.yaml", config.replace("project_name: lab", "project_name: other"));
        assert!(project.failure(&["check"], 2).contains("leads elsewhere"));
    });
}

#[test]
fn the_volumes_that_a_launch_makes_go_with_their_server_and_an_existing_one_stays() {
    isolated(|| {
        let cloud = start();
        let options = "flavorRef: one, block_device_mapping_v2: [\
            {source_type: image, uuid: a, destination_type: volume, boot_index: 0}, \
            {source_type: snapshot, uuid: b, destination_type: volume}, \
            {source_type: blank, destination_type: volume, volume_size: 9}, \
            {source_type: volume, uuid: c, destination_type: volume}, \
            {source_type: blank, destination_type: volume, delete_on_termination: false}], \
            block_device_mapping: [{snapshot_id: d}, {volume_id: e}]";
        let _manager = cloud.keep_one(&format!("type: openstack, auth: {{{AUTH}}}"), options);
        let order = cloud.account().machines.values().next().unwrap().order.clone();
        let flags = |key: &str| column(&order[key], "delete_on_termination");
        assert_eq!(flags("block_device_mapping_v2"), ["true", "true", "true", "null", "false"]);
        assert_eq!(flags("block_device_mapping"), ["true", "null"]);
    });
}

#[test]
fn the_volumes_that_a_snapshot_brings_go_with_their_server_unless_the_options_map_them() {
    isolated(|| {
        let cloud = start();
        let options = "flavorRef: one, imageRef: snapshot, block_device_mapping_v2: [\
            {source_type: snapshot, uuid: of-vdd, device_name: vdd, delete_on_termination: false}]";
        let (project, manager) =
            cloud.keep_one(&format!("type: openstack, auth: {{{AUTH}}}"), options);
        let order = cloud.account().machines.values().next().unwrap().order.clone();
        let devices = &order["block_device_mapping_v2"];
        assert_eq!(column(devices, "uuid"), ["of-vdd", "of-vda", "of-vdb"]);
        assert_eq!(column(devices, "delete_on_termination"), ["false", "true", "true"]);
        let root = json!({
            "source_type": "snapshot", "destination_type": "volume", "uuid": "of-vda", "device_name": "/dev/vda",
            "boot_index": 0, "volume_size": 9, "delete_on_termination": true,
        });
        assert_eq!(devices[1], root);

        project.edit("block_device_mapping_v2", "block_device_mapping");
        project.edit("min_cores: 1, max_cores: 1", "min_cores: 2");
        manager.reload();
        wait_until("the older form is refused", || {
            project.read("log").contains("would outlive the server")
        });
        assert_eq!(cloud.account().made, 1);
    });
}

#[test]
fn nothing_is_launched_from_an_image_that_cannot_be_read_unless_volumes_are_to_be_kept() {
    isolated(|| {
        let cloud = start();
        let (project, manager) = cloud.keep_one(
            &format!("type: openstack, auth: {{{AUTH}}}"),
            "flavorRef: one, imageRef: debian",
        );
        project.edit("imageRef: debian", "imageRef: hidden");
        project.edit("min_cores: 1, max_cores: 1", "min_cores: 2");
        assert!(!project.run(&["check", "--connect"]).status.success());
        manager.reload();
        wait_until("the launch is refused", || {
            project.stdout(&["status"]).contains("keep_volumes is not set")
        });
        assert_eq!(cloud.account().made, 1);

        project.edit("type: openstack", "type: openstack, keep_volumes: true");
        manager.reload();
        wait_until("it is launched", || cloud.account().made > 1);
    });
}

#[test]
fn a_server_of_tardis_that_never_joins_is_found_by_its_name_and_ended() {
    isolated(|| {
        let site = format!("type: openstack, auth: {{{AUTH}}}");
        start().ends_what_tardis_left("OpenStack", AUTH, "flavorRef: one, imageRef: debian", &site);
    });
}
