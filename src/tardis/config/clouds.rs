//! TARDIS's sites whose drones are virtual machines.

use serde_json::{Value as Json, json};

use super::machine::Machine;
use super::section::{Result, Section};

pub(super) fn openstack_site(site: &Section<'_>) -> Result<Json> {
    let by_password =
        ["username", "password", "project_name", "user_domain_name", "project_domain_name"];
    // TARDIS takes the password if all of its keys are there.
    let keys: &[&str] = match by_password.iter().all(|key| site.has(key))
        || !site.has("application_credential_id")
    {
        true => &by_password,
        false => &["application_credential_id", "application_credential_secret"],
    };
    let auth = keys.iter().chain(&["auth_url"]).map(|key| Ok((*key, site.at(key).text()?)));
    Ok(
        json!({"type": "openstack", "auth": auth.collect::<Result<Json>>()?, "region": site.at("region").optional_text()?}),
    )
}

pub(super) fn openstack_machine(machine: &Machine<'_>, _: &Section<'_>) -> Result<Json> {
    let user_data = machine.keys.at("user_data").given().map(|path| path.file()).transpose()?;
    Ok(json!({"raw_user_data": user_data, "options": options(&machine.keys)}))
}

pub(super) fn cloudstack_site(site: &Section<'_>) -> Result<Json> {
    Ok(json!({
        "type": "cloudstack",
        "endpoint": site.at("end_point").text()?,
        "api_key": site.at("api_key").text()?,
        "secret_key": site.at("api_secret").text()?,
        "expunge": false,
    }))
}

pub(super) fn cloudstack_machine(machine: &Machine<'_>, _: &Section<'_>) -> Result<Json> {
    machine
        .keys
        .needless(&["user_data"], "CloudStack reads `userdata`, which holds the data itself");
    Ok(json!({"options": options(&machine.keys)}))
}

fn options(keys: &Section<'_>) -> Json {
    Json::Object(
        keys.rest().iter().map(|option| (option.key().to_owned(), option.json())).collect(),
    )
}
