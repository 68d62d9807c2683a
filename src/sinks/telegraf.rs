//! InfluxDB's line protocol over UDP, with TARDIS's measurement, tags and fields.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Invalid, Time, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::sleep;

use super::tardis_names::state_name;
use super::{Sink, SinkError};
use crate::registry::DroneEvent;

/// A burst of datagrams would overflow the listener's buffer.
const PAUSE: Duration = Duration::from_millis(1);

/// A `socket_listener` of Telegraf.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TelegrafConfig {
    /// `host:port`.
    address: String,
    #[serde(default = "default_measurement")]
    measurement: String,
    #[serde(default)]
    tags: BTreeMap<String, String>,
}

fn default_measurement() -> String {
    "tardis_data".to_owned()
}

pub(super) struct Telegraf(TelegrafConfig);

impl TelegrafConfig {
    pub(super) fn build(&self) -> Result<Telegraf, Invalid> {
        let has_port = self
            .address
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        Invalid::unless(has_port, "address", "must be host:port")?;
        let mut keys = self.clone();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        keys.tags.entry("tardis_machine_name".to_owned()).or_insert(host);
        Ok(Telegraf(keys))
    }
}

/// The protocol has no way to write a backslash before a delimiter, nor a line's end.
fn escaped(text: &str, delimiters: &[char]) -> String {
    let text = printable(text).replace('\\', "/");
    delimiters
        .iter()
        .fold(text, |text, delimiter| text.replace(*delimiter, &format!("\\{delimiter}")))
}

impl Telegraf {
    fn line(&self, DroneEvent { drone, state, at, .. }: &DroneEvent) -> String {
        let own = [
            ("drone_uuid", drone.id.as_name().as_str()),
            ("machine_type", drone.machine_type.as_deref().unwrap_or_default()),
            ("site_name", &drone.site),
        ];
        let given = self.0.tags.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let tags: BTreeMap<_, _> =
            given.chain(own).filter(|(_, value)| !value.is_empty()).collect();
        let tag = |(name, value)| {
            format!(",{}={}", escaped(name, &[',', ' ', '=']), escaped(value, &[',', ' ', '=']))
        };
        let seconds = |time: Time| time.as_millis() as f64 / 1000.0;
        format!(
            "{}{} created={:.3},state=\"{}\",updated={:.3}\n",
            escaped(&self.0.measurement, &[',', ' ']),
            tags.into_iter().map(tag).collect::<String>(),
            seconds(drone.created),
            state_name(*state),
            seconds(*at)
        )
    }
}

#[async_trait]
impl Sink for Telegraf {
    async fn drone_moved(&self, event: &DroneEvent) -> Result<(), SinkError> {
        let address = lookup_host(&self.0.address)
            .await?
            .next()
            .ok_or(std::io::Error::from(ErrorKind::NotFound))?;
        let socket =
            UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        socket.send_to(self.line(event).as_bytes(), address).await?;
        sleep(PAUSE).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tag_stays_one_tag() {
        assert_eq!(super::escaped("a,b=c d\ne\\", &[',', ' ', '=']), r"a\,b\=c\ d\ e/");
    }
}
