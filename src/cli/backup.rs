//! `backup`: the registry in one file, or in another database.

use std::path::Path;

use serde_json::json;

use super::output::{print, print_json};
use super::{Failure, Format};
use crate::config::Config;
use crate::registry::{Location, Registry};

pub(super) async fn run(config: &Config, target: &Path, format: Format) -> Result<(), Failure> {
    let target = match target.to_str().filter(|text| text.contains("://")) {
        Some(url) => {
            Location::of_url(url).map_err(|why| Failure::Usage(format!("the backup: {why}")))?
        }
        None => Location::File(target.to_owned()),
    };
    // Other users of this host can read the command line.
    if target.has_password() {
        return Err(Failure::Usage(
            "give the backup's password in PGPASSWORD, and not in its URL".to_owned(),
        ));
    }
    let registry = &config.settings.registry;
    let bytes = Registry::back_up(registry, &target).await?;
    match format.json {
        true => print_json(&json!({ "registry": registry, "file": target, "bytes": bytes })),
        false => print(&format!("Copied {registry} to {target}.")),
    }
}
