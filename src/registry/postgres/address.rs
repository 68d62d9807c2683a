//! A `postgres://` URL, and the servers that it names.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};

const DEFAULT_PORT: u16 = 5432;

/// It shows no password.
#[derive(Clone)]
pub(crate) struct Address {
    pub(super) config: Config,
    /// `None` if the URL has no `sslmode`.
    pub(super) ssl_mode: Option<SslMode>,
}

/// One of the URL's hosts.
#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub(super) host: &'a Host,
    pub(super) port: u16,
    /// From `hostaddr`, which spares looking the name up.
    pub(super) ip: Option<IpAddr>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        // The first `@` ends the password, so the rest of one would be shown as a host's name.
        if let Some((login, rest)) = url.split_once('@')
            && (login.contains("password=") || rest.split('?').next().unwrap_or("").contains('@'))
        {
            return Err("has an `@` out of place; write it as %40");
        }
        // In a URL, `require` verifies the server's certificate and name, as these two do.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let config = Config::from_str(&url).ok().filter(names_its_servers);
        let config = config
            .ok_or("is not a URL such as postgres://user@host:5432/database?sslmode=require")?;
        let ssl_mode = Some(config.get_ssl_mode())
            .filter(|mode| *mode != SslMode::Prefer || url.contains("sslmode=prefer"));
        Ok(Self { config, ssl_mode })
    }
}

fn names_its_servers(config: &Config) -> bool {
    let hosts = config.get_hosts().len();
    hosts > 0
        && [0, 1, hosts].contains(&config.get_ports().len())
        && [0, hosts].contains(&config.get_hostaddrs().len())
}

impl Address {
    pub(crate) fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    fn servers(&self) -> Vec<Server<'_>> {
        let ports = self.config.get_ports();
        let server = |(index, host)| Server {
            host,
            port: ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT),
            ip: self.config.get_hostaddrs().get(index).copied(),
        };
        self.config.get_hosts().iter().enumerate().map(server).collect()
    }

    /// Whether all its servers are on the host that reads it.
    pub(crate) fn is_local(&self) -> bool {
        self.servers().iter().all(|server| match (server.ip, server.host) {
            (Some(ip), _) => ip.is_loopback(),
            (None, Host::Unix(_)) => true,
            (None, Host::Tcp(name)) => {
                name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
        })
    }

    pub(super) fn servers_to_try(&self) -> Vec<Server<'_>> {
        let mut servers = self.servers();
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut servers);
        }
        servers
    }

    /// The URL's settings for one server alone. The library has no way to take a host out again.
    pub(super) fn config_for(&self, server: &Server<'_>) -> Config {
        let (all, mut one) = (&self.config, Config::new());
        match server.host {
            Host::Tcp(name) => one.host(name),
            Host::Unix(folder) => one.host_path(folder),
        };
        one.port(server.port)
            .application_name("dronekeeper")
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .ssl_negotiation(all.get_ssl_negotiation())
            .channel_binding(all.get_channel_binding())
            .keepalives(all.get_keepalives())
            .keepalives_idle(all.get_keepalives_idle());
        let password = all.get_password().map(<[u8]>::to_vec);
        let password = password.or_else(|| Some(std::env::var("PGPASSWORD").ok()?.into_bytes()));
        set(&mut one, Config::password, password);
        set(&mut one, Config::hostaddr, server.ip);
        set(&mut one, Config::user, all.get_user());
        set(&mut one, Config::dbname, all.get_dbname());
        set(&mut one, Config::options, all.get_options());
        set(&mut one, Config::tcp_user_timeout, all.get_tcp_user_timeout().copied());
        set(&mut one, Config::keepalives_interval, all.get_keepalives_interval());
        set(&mut one, Config::keepalives_retries, all.get_keepalives_retries());
        one
    }
}

fn set<T>(config: &mut Config, setter: fn(&mut Config, T) -> &mut Config, value: Option<T>) {
    if let Some(value) = value {
        setter(config, value);
    }
}

impl fmt::Display for Server<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host {
            Host::Tcp(name) => write!(out, "{name}:{}", self.port),
            Host::Unix(folder) => {
                write!(out, "{}:{}", folder.display().to_string().replace('/', "%2F"), self.port)
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<String> = self.servers().iter().map(Server::to_string).collect();
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let database = self.config.get_dbname().unwrap_or_default();
        write!(out, "postgres://{user}{}/{database}", servers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_local_only_if_all_its_servers_are() {
        let is_local = |rest| format!("postgres://{rest}").parse::<Address>().unwrap().is_local();
        for rest in ["localhost/d", "127.0.0.2/d", "[::1]/d", "%2Frun/d", "db/d?hostaddr=127.0.0.1"]
        {
            assert!(is_local(rest), "{rest}");
        }
        for rest in ["db/d", "localhost,db/d", "localhost/d?hostaddr=192.0.2.1"] {
            assert!(!is_local(rest), "{rest}");
        }
    }
}
