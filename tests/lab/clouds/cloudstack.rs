//! A stand-in for CloudStack, after its API reference and source. OpenSSL checks the signatures.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Account, PAGE, StandIn, Vm};
use crate::lab::{ROOT, isolated, sh};
use crate::stand_in::Request;
use crate::support::{column, wait_until};

const TARDIS_KEYS: &str =
    "end_point: 'http://127.0.0.1:8080/client/api', api_key: Key, api_secret: hunter2";
pub(in crate::lab) const KEYS: &str =
    "endpoint: 'http://127.0.0.1:8080/client/api', api_key: Key, secret_key: hunter2, page_size: 2";

/// How one cloud differs from the next.
#[derive(Default)]
pub(super) struct Quirks {
    /// How it refuses to expunge, if not as the older releases do.
    expunge_refusal: Option<Value>,
    /// Releases before 4.12 do.
    ignores_volume_ids: bool,
    /// The next `listVolumes` meets an internal error.
    stumbles: bool,
    /// A command that the account's role lacks.
    forbidden: &'static str,
}

pub(in crate::lab) fn start() -> StandIn {
    StandIn::start(8080, answer)
}

fn is_signed(parameters: &BTreeMap<String, String>) -> bool {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b".-*_".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let signed = parameters.iter().filter(|(name, _)| *name != "signature");
    let pairs: Vec<_> = signed
        .map(|(name, value)| format!("{name}={}", value.bytes().map(encode).collect::<String>()))
        .collect();
    std::fs::write(format!("{ROOT}/unsigned"), pairs.join("&").to_lowercase()).unwrap();
    let expiry = |text: &String| jiff::Timestamp::strptime("%Y-%m-%dT%H:%M:%S%z", text).unwrap();
    let is_in_time = !parameters.contains_key("signatureVersion")
        || expiry(&parameters["expires"]) > jiff::Timestamp::now();
    is_in_time
        && parameters["signature"]
            == sh("openssl dgst -sha1 -hmac hunter2 -binary unsigned | base64")
}

fn shown(id: &str, machine: &Vm) -> Value {
    let mut shown = json!({"id": id, "name": machine.order["name"], "nic": [{"networkname": "private", "ipaddress": machine.address}]});
    shown["state"] = match (machine.has_room, machine.looks) {
        (_, ..2) => {
            shown["jobstatus"] = 0.into();
            "Stopped".into()
        }
        (true, _) => "Running".into(),
        (false, _) => "Error".into(),
    };
    for key in ["displayname", "group"].into_iter().filter(|key| machine.order[key].is_string()) {
        shown[key] = machine.order[key].clone();
    }
    shown
}

fn error(code: u16, text: &str) -> Value {
    json!({"errorcode": code, "errortext": text})
}

const TODAY: &str = "2100-01-02T00:00:00+0000";

fn volume(name: &str, instance: &str, created: &str) -> Value {
    let kind = if name.starts_with("ROOT") { "ROOT" } else { "DATADISK" };
    json!({"id": format!("id-of-{name}"), "name": name, "type": kind, "state": "Ready", "virtualmachineid": instance, "created": created})
}

fn job(account: &mut Account, about: Value) -> usize {
    account.issued.push(about);
    account.issued.len() - 1
}

fn carry_out(account: &mut Account, parameters: &BTreeMap<String, String>) -> Value {
    let get = |name: &str| parameters.get(name).map_or("", String::as_str);
    match get("command") {
        command if command == account.quirks.forbidden => {
            error(432, "The given command does not exist or it is not available for user")
        }
        "listVirtualMachines" => {
            let (page, size): (usize, usize) =
                (get("page").parse().unwrap(), get("pagesize").parse().unwrap());
            account.later_pages += usize::from(page > 1 && size == PAGE);
            account.machines.values_mut().for_each(|machine| machine.looks += 1);
            let all: Vec<_> =
                account.machines.iter().filter(|(id, _)| ["", id].contains(&get("id"))).collect();
            let shown: Vec<_> = all
                .iter()
                .skip((page - 1) * size)
                .take(size)
                .map(|(id, machine)| shown(id, machine))
                .collect();
            if shown.is_empty() {
                json!({})
            } else {
                json!({"count": all.len(), "virtualmachine": shown})
            }
        }
        "deployVirtualMachine" => match get("serviceofferingid") {
            "over" => error(
                535,
                "Maximum amount of resources of Type = 'cpu' for Account Name = lab is exceeded",
            ),
            offering => {
                let of_any_call = ["apikey", "signature", "signatureversion", "expires"];
                let order = parameters
                    .iter()
                    .filter(|(name, _)| !of_any_call.contains(&name.to_lowercase().as_str()));
                let order = order.map(|(name, value)| (name.as_str(), value.as_str())).collect();
                let id = account.make(
                    order,
                    parameters.get("userdata").map(String::as_str),
                    offering != "full",
                );
                let number = account.made;
                account.volumes.push(volume(&format!("ROOT-{number}"), &id, TODAY));
                if !get("diskofferingid").is_empty() {
                    account.volumes.push(volume(&format!("DATA-{number}"), &id, TODAY));
                }
                json!({"id": id, "jobid": job(account, json!({"deploys": id})).to_string()})
            }
        },
        "destroyVirtualMachine" if !account.machines.contains_key(get("id")) => error(
            431,
            "Invalid parameter id due to incorrect long value format, or entity does not exist",
        ),
        "destroyVirtualMachine" if get("expunge") == "true" => {
            let result = account.quirks.expunge_refusal.clone().unwrap_or(error(
                531,
                "Parameter expunge can be passed by Admin only. Or when the allow.user.expunge.recover.vm key is set.",
            ));
            json!({"jobid": job(account, json!({"jobstatus": 2, "jobresultcode": 530, "jobresult": result})).to_string()})
        }
        "destroyVirtualMachine" => {
            account.end(get("id"));
            let named = if account.quirks.ignores_volume_ids { "" } else { get("volumeids") };
            // The other data disks are only detached.
            account.volumes.retain(|volume| {
                let is_its_root =
                    volume["virtualmachineid"] == get("id") && volume["type"] == "ROOT";
                !is_its_root && !named.split(',').any(|id| volume["id"] == id)
            });
            json!({"jobid": job(account, json!({"jobstatus": 1, "jobresultcode": 0, "jobresult": {}})).to_string()})
        }
        "listVolumes" if std::mem::take(&mut account.quirks.stumbles) => {
            error(530, "Internal error")
        }
        "listVolumes" => {
            let mut found = account.volumes.clone();
            found.retain(|volume| {
                ["id", "virtualmachineid"]
                    .iter()
                    .all(|key| get(key).is_empty() || volume[key] == get(key))
            });
            if found.is_empty() {
                json!({})
            } else {
                json!({"count": found.len(), "volume": found})
            }
        }
        "deleteVolume" => {
            assert!(
                account.quirks.ignores_volume_ids,
                "the job that destroys takes the disks along"
            );
            account.volumes.retain(|volume| volume["id"] != get("id"));
            json!({"success": true})
        }
        "queryAsyncJobResult" => {
            let about = account.issued[get("jobid").parse::<usize>().unwrap()].clone();
            let id = about["deploys"].as_str().unwrap_or_default();
            let Some(machine) = account.machines.get_mut(id) else { return about };
            machine.looks += 1;
            match (machine.has_room, machine.looks) {
                (_, ..2) => json!({"jobid": get("jobid"), "jobstatus": 0}),
                (true, _) => {
                    json!({"jobstatus": 1, "jobresultcode": 0, "jobresult": {"virtualmachine": shown(id, machine)}})
                }
                (false, _) => {
                    json!({"jobstatus": 2, "jobresultcode": 530, "jobresult": error(533, "Unable to create a deployment for VM")})
                }
            }
        }
        other => panic!("there is no command {other}"),
    }
}

fn answer(account: &mut Account, request: &Request) -> (u16, Value) {
    let query = request.url.strip_prefix("/client/api").unwrap().trim_start_matches('?');
    let parameters: BTreeMap<_, _> =
        form_urlencoded::parse(format!("{query}&{}", request.body).as_bytes())
            .into_owned()
            .collect();
    let reply = match is_signed(&parameters) && parameters["response"] == "json" {
        true => carry_out(account, &parameters),
        false => error(401, "unable to verify user credentials and/or request signature"),
    };
    (
        reply["errorcode"].as_u64().unwrap_or(200) as u16,
        json!({format!("{}response", parameters["command"].to_lowercase()): reply}),
    )
}

#[test]
fn it_scales_slurm_through_a_lost_reply_failed_jobs_and_pages() {
    isolated(|| {
        let keys = format!(
            "type: cloudstack, {KEYS}, options: {{zoneid: z, 'details[0].Note': 'a b+c~*/é'}}"
        );
        start().scales_real_slurm(&keys, "serviceofferingid", || ());
    });
}

#[test]
fn an_instance_of_tardis_is_taken_over_and_ours_is_asked_for_alike() {
    isolated(|| {
        let options = "serviceofferingid: one, templateid: debian, zoneid: z, userdata: IyBoaQo=, rootdisksize: 70";
        start().follows_tardis("CloudStack", TARDIS_KEYS, options, &["displayname", "group"]);
    });
}

#[test]
fn an_instance_of_tardis_that_never_joins_is_found_by_its_name_and_ended() {
    isolated(|| {
        let options = "serviceofferingid: one, templateid: debian, zoneid: z";
        let site = format!("type: cloudstack, {KEYS}");
        start().ends_what_tardis_left("CloudStack", TARDIS_KEYS, options, &site);
    });
}

const WITH_A_DISK: &str = "serviceofferingid: one, zoneid: z, diskofferingid: big";

/// Ends an instance that was deployed with a data disk, and has had three others attached. Gives
/// the names of the volumes that are left, and the manager's log.
fn end_one(quirks: Quirks, site_keys: &str) -> (Vec<String>, String) {
    let cloud = start();
    let (project, _manager) =
        cloud.keep_one(&format!("type: cloudstack, {KEYS}{site_keys}"), WITH_A_DISK);
    cloud.account().quirks = quirks;
    let id = cloud.account().machines.keys().next().unwrap().clone();
    cloud.account().volumes.extend([
        volume("results", &id, TODAY),
        volume("DATA-12", &id, TODAY),
        volume("DATA-1-2", &id, "2100-01-01T00:00:00+0000"),
    ]);
    project.stdout(&["wind-down", "--force"]);
    wait_until("it is destroyed", || cloud.account().machines.is_empty());
    let left = column(&json!(cloud.account().volumes), "name");
    (left, project.read("log"))
}

const ATTACHED: [&str; 3] = ["results", "DATA-12", "DATA-1-2"];

#[test]
fn a_plain_destroy_follows_a_refused_expunge_whatever_its_words() {
    isolated(|| {
        let refusal = error(530, "Account does not have permission for expunging.");
        let (left, _) = end_one(Quirks { expunge_refusal: Some(refusal), ..Quirks::default() }, "");
        assert_eq!(left, ATTACHED);
    });
}

#[test]
fn the_data_disk_of_a_deployment_goes_with_it_and_attached_ones_stay() {
    isolated(|| assert_eq!(end_one(Quirks::default(), "").0, ATTACHED));
}

#[test]
fn a_data_disk_that_the_job_leaves_is_deleted_afterwards() {
    isolated(|| {
        assert_eq!(
            end_one(Quirks { ignores_volume_ids: true, ..Quirks::default() }, "").0,
            ATTACHED
        );
    });
}

#[test]
fn a_passing_error_leaves_no_data_disk_behind() {
    isolated(|| {
        assert_eq!(end_one(Quirks { stumbles: true, ..Quirks::default() }, "").0, ATTACHED)
    });
}

#[test]
fn data_disks_can_be_kept() {
    isolated(|| assert_eq!(end_one(Quirks::default(), ", keep_volumes: true").0[0], "DATA-1"));
}

#[test]
fn without_the_right_to_list_volumes_the_instance_ends_and_the_log_says_what_stays() {
    isolated(|| {
        let (left, log) = end_one(Quirks { forbidden: "listVolumes", ..Quirks::default() }, "");
        assert!(left[0] == "DATA-1" && log.contains("stay behind: listVolumes"), "{left:?} {log}");
    });
}

fn launches_again_only_to_keep_disks(forbidden: &'static str) {
    let cloud = start();
    let (project, manager) = cloud.keep_one(&format!("type: cloudstack, {KEYS}"), WITH_A_DISK);
    cloud.account().quirks = Quirks { forbidden, ignores_volume_ids: true, ..Quirks::default() };
    let is_checked = project.run(&["check", "--connect"]).status.success();
    assert_eq!(is_checked, forbidden == "deleteVolume");
    project.stdout(&["drain", "--force", "--site", "Lab"]);
    wait_until("its successor is refused", || {
        project.stdout(&["status"]).contains(&format!("keep_volumes is not set: {forbidden}"))
    });
    assert_eq!(cloud.account().made, 1);

    project.edit("type: cloudstack", "type: cloudstack, keep_volumes: true");
    manager.reload();
    wait_until("it is launched", || cloud.account().made == 2);
}

#[test]
fn nothing_is_launched_while_disks_cannot_be_listed() {
    isolated(|| launches_again_only_to_keep_disks("listVolumes"));
}

#[test]
fn nothing_is_launched_once_a_disk_could_not_be_deleted() {
    isolated(|| launches_again_only_to_keep_disks("deleteVolume"));
}
