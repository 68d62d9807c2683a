//! The replies to `GET qos` and `GET associations` of the accounting database. Their values lie deep
//! in sections, so they are found by their paths.

use std::time::Duration;

use dronekeeper_api::Name;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::values::{Number, Text};
use crate::parse::accounting::{Accounting, Association, Exemptions, Limits, Qos};

#[derive(Deserialize)]
pub(super) struct QosReply {
    #[serde(alias = "QOS")]
    qos: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct AssociationsReply {
    associations: Vec<RestAssociation>,
}

/// Each is converted as it is read, as the whole reply would be large as a tree of values.
#[derive(Deserialize)]
struct RestAssociation(#[serde(deserialize_with = "association")] Association);

pub(super) fn combine(qos: QosReply, associations: AssociationsReply) -> Accounting {
    let associations = associations.associations.into_iter().map(|one| one.0);
    Accounting::new(qos.qos.iter().map(read_qos), associations)
}

fn name(one: &Value, path: &str) -> Name {
    Text::at(one, &[path]).0.into()
}

/// A limit of 0 is a limit, unlike Slurm's `NO_VAL` and `INFINITE`.
fn limit(one: &Value, path: &str) -> Option<u64> {
    Number::at(one, &[path]).0.filter(|&limit| limit < 0xffff_fffe)
}

/// `tres` is the path of a list of `{type, name, count}`.
fn limits(one: &Value, jobs: Option<&str>, tres: &str) -> Limits {
    let entries = one.pointer(tres).and_then(Value::as_array);
    Limits::new(jobs.and_then(|path| limit(one, path)), |wanted| {
        let (kind, own_name) = wanted.split_once('/').unwrap_or((wanted, ""));
        let is_wanted = |it: &&Value| name(it, "/type") == kind && name(it, "/name") == own_name;
        Number::at(entries?.iter().find(is_wanted)?, &["/count"]).0
    })
}

fn read_qos(one: &Value) -> Qos {
    let flags = Text::at(one, &["/flags"]);
    let has_flag = |flag| flags.words().any(|own| own == flag);
    let per = |whom: &str| {
        let jobs = format!("/limits/max/jobs/active_jobs/per/{whom}");
        limits(one, Some(&jobs), &format!("/limits/max/tres/per/{whom}"))
    };
    let factor = ["/limits/factor", "/limits/factor/number"];
    Qos {
        name: name(one, "/name"),
        overrides_partition_qos: has_flag("OVERRIDE_PARTITION_QOS"),
        exemptions: Exemptions {
            max_time: has_flag("PARTITION_TIME_LIMIT"),
            min_nodes: has_flag("PARTITION_MINIMUM_NODE"),
            max_nodes: has_flag("PARTITION_MAXIMUM_NODE"),
        },
        group: limits(one, Some("/limits/max/active_jobs/count"), "/limits/max/tres/total"),
        per_user: per("user"),
        per_account: per("account"),
        per_job: limits(one, None, "/limits/max/tres/per/job"),
        max_wall: limit(one, "/limits/max/wall_clock/per/job").map(Duration::from_mins),
        // Depending on the version, one that is not set is 0, Slurm's `INFINITE`, or no number.
        limit_factor: (factor.iter().find_map(|path| one.pointer(path)?.as_f64()))
            .filter(|&factor| 0.0 < factor && factor < f64::from(u32::MAX - 1)),
    }
}

fn association<'de, D: Deserializer<'de>>(from: D) -> Result<Association, D::Error> {
    let one = &Value::deserialize(from)?;
    Ok(Association {
        account: name(one, "/account"),
        user: name(one, "/user"),
        partition: name(one, "/partition"),
        parent_account: name(one, "/parent_account"),
        group: limits(one, Some("/max/jobs/per/count"), "/max/tres/total"),
        max_jobs: limit(one, "/max/jobs/active"),
        per_job: limits(one, None, "/max/tres/per/job"),
        max_wall: limit(one, "/max/jobs/per/wall_clock").map(Duration::from_mins),
    })
}
