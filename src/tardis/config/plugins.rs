//! TARDIS's `Plugins` and `Services`.

use serde_json::{Value as Json, json};

use super::section::{Result, Section, address};
use super::sinks;

pub(super) fn translate(tardis: &Section<'_>, native: &mut Json) -> Result<()> {
    for plugin in tardis.at("Plugins").entries()? {
        match plugin.key() {
            "SqliteRegistry" => {
                native["from_tardis"]["registry"] = json!(plugin.at("db_file").file()?)
            }
            "PrometheusMonitoring" => {
                native["from_tardis"]["gauges"] =
                    address(&plugin.at("addr"), &plugin.at("port"))?.into()
            }
            "TelegrafMonitoring" => native["sinks"]["telegraf"] = sinks::telegraf(&plugin)?,
            "ElasticsearchMonitoring" => {
                native["sinks"]["elasticsearch"] = sinks::elasticsearch(&plugin, tardis)?
            }
            "Auditor" => {
                native["sinks"]["auditor"] = sinks::auditor(&plugin, tardis, &native["sites"])?
            }
            other => {
                return Err(plugin.unsupported(
                    other,
                    "a program of your own can follow the drones through the API",
                ));
            }
        }
    }
    for service in tardis.at("Services").entries()? {
        match service.class()?.as_str() {
            "RestApi" | "RestService" if native["from_tardis"]["rest"].is_null() => {
                native["from_tardis"]["rest"] = rest(&service)?
            }
            other => {
                return Err(service.unsupported(
                    other,
                    "there can be one TardisRestApi. Run other services beside dronekeeper",
                ));
            }
        }
    }
    Ok(())
}

fn rest(service: &Section<'_>) -> Result<Json> {
    let user = |user: &Section<'_>| {
        Ok(
            json!({"name": user.at("user_name").text()?, "password_hash": user.at("hashed_password").text()?, "scopes": user.at("scopes").texts()?}),
        )
    };
    // Without `ssl_keyfile`, the certificate's file holds the key too.
    let tls = |chain: Section<'_>| {
        Ok(
            json!({"cert_file": chain.file()?, "key_file": service.at("ssl_keyfile").given().map_or_else(|| chain.file(), |key| key.file())?}),
        )
    };
    let native = json!({
        "listen": address(&service.at("host"), &service.at("port"))?,
        "users": service.at("users").items()?.iter().map(user).collect::<Result<Vec<_>>>()?,
        "tls": service.at("ssl_certfile").given().map(tls).transpose()?,
    });
    for option in service.rest() {
        if option.key().starts_with("ssl_") {
            return Err(
                option.error("cannot be honoured; put a proxy that does this before the API")
            );
        }
        option.dismiss("it is uvicorn's");
    }
    Ok(native)
}
