//! The file's JSON Schema, for editors, from the types that read it. `check` knows more rules.

use std::collections::BTreeMap;

use dronekeeper_api::SiteConfig;
use dronekeeper_fake::FakeBatchConfig;
use dronekeeper_htcondor::PoolConfig;
use dronekeeper_simulated::SimulatedCluster;
use dronekeeper_slurm::SlurmConfig;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::machine_type::MachineKeys;
use super::power_save::PowerSaveKeys;
use super::sites::{SiteKeys, TYPES};
use super::top_level::TopLevel;
use crate::planner::{PoolSize, QueuePolicy, UtilisationPolicy};

pub(crate) fn schema() -> Value {
    let mut root = of::<TopLevel>();
    let batch_systems = [
        ("slurm", of::<SlurmConfig>()),
        ("htcondor", of::<PoolConfig>()),
        ("fake", of::<FakeBatchConfig>()),
        ("simulated", of::<SimulatedCluster>()),
    ];
    let demands = [
        ("queue", of::<QueuePolicy>()),
        ("utilisation", of::<UtilisationPolicy>()),
        ("power_save", of::<PowerSaveKeys>()),
    ];
    let demands = demands
        .map(|(kind, own)| (kind, joined([own, of::<PoolSize>(), of::<super::demand::JobKeys>()])));
    let sites = TYPES.iter().filter_map(|kind| Some((kind.name, kind.schema?())));

    let keys = &mut root["properties"];
    choose_by_type(&mut keys["batch_system"], batch_systems);
    choose_by_type(&mut keys["demand"], demands);
    keys["sites"]["additionalProperties"] = json!({});
    choose_by_type(&mut keys["sites"]["additionalProperties"], sites);
    root["patternProperties"] = json!({"^x-": {}});
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "dronekeeper".into();
    root
}

/// What a site's machine types need may be given on the site instead.
pub(super) fn of_site<C: SiteConfig>() -> Value {
    let mut inherited = of::<C::Machine>();
    inherited["required"] = json!([]);
    let mut machine = joined([of::<MachineKeys>(), inherited.clone()]);
    if !C::HAS_CATALOGUE {
        machine["required"] = json!(["cores", "memory"]);
    }
    let machine_types = json!({
        "properties": {"machine_types": {"type": "object", "minProperties": 1, "additionalProperties": machine}},
        "required": ["machine_types"],
    });
    joined([of::<SiteKeys>(), of::<C>(), inherited, machine_types])
}

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let settings =
        settings.with_transform(schemars::transform::RecursiveTransform(read_as_the_loader_does));
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// Unknown keys are errors, a single value stands for a list of one, and any scalar is text.
fn read_as_the_loader_does(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    schema.remove("format");
    if schema.contains_key("properties") {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    let is_free_text = !["enum", "const", "pattern"].iter().any(|key| schema.contains_key(*key));
    let Some(kinds) = schema.get_mut("type") else { return };
    let mut all = kinds.as_array().cloned().unwrap_or_else(|| vec![kinds.clone()]);
    let also: &[&str] = match all.first().and_then(Value::as_str) {
        Some("array") => &["string", "number"],
        Some("string") if is_free_text => &["number", "boolean"],
        _ => return,
    };
    all.extend(also.iter().map(|&kind| kind.into()));
    *kinds = all.into();
}

/// One section with the keys of all.
fn joined<const N: usize>(sections: [Value; N]) -> Value {
    let keys = sections.iter().filter_map(|section| section["properties"].as_object()).flatten();
    let required = sections.iter().filter_map(|section| section["required"].as_array()).flatten();
    json!({
        "type": "object",
        "properties": keys.collect::<BTreeMap<_, _>>(),
        "required": required.collect::<Vec<_>>(),
        "additionalProperties": false,
    })
}

/// With `if` and `then`, an editor names the wrong key. With `oneOf` it would list every type.
fn choose_by_type(section: &mut Value, variants: impl IntoIterator<Item = (&'static str, Value)>) {
    let (mut names, mut rules) = (Vec::new(), Vec::new());
    for (name, keys) in variants {
        let is_it = json!({"properties": {"type": {"const": name}}, "required": ["type"]});
        rules.push(
            json!({"if": is_it, "then": joined([keys, json!({"properties": {"type": {}}})])}),
        );
        names.push(name);
    }
    section["type"] = "object".into();
    section["properties"] = json!({"type": {"enum": names}});
    section["required"] = json!(["type"]);
    section["allOf"] = rules.into();
}
