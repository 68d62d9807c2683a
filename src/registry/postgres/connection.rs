//! Reaching PostgreSQL.

use std::error::Error;
use std::time::Duration;

use dronekeeper_api::excerpt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;

use super::address::{Address, Server};
use super::tls::Tls;
use crate::registry::Fault;

/// Shorter than the lease, so that a leader learns of a dead database before another takes over.
const TIMEOUT: Duration = Duration::from_secs(8);
/// How long a server has to answer before the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(2);

type Attempt<'a> = BoxFuture<'a, Result<Client, Fault>>;

impl Address {
    pub(super) async fn connect(&self) -> Result<Client, Fault> {
        let (tls, servers) = (&Tls::of(self)?, self.servers_to_try());
        let mut attempts = Vec::new();
        for server in &servers {
            let name = if servers.len() > 1 { format!("{server}: ") } else { String::new() };
            let named = move |fault| Fault::Database(format!("{name}{fault}"));
            attempts.push(self.connect_to_host(server, tls).map(|it| it.map_err(named)).boxed());
        }
        let client = first_to_connect(attempts).await?;
        // An intent must survive a power cut, and a statement that we gave up on must end too.
        let settings = format!(
            "SET statement_timeout = {}; SELECT set_config('synchronous_commit', 'on', false) \
             WHERE current_setting('synchronous_commit') = 'off'",
            TIMEOUT.as_millis()
        );
        in_time(client.batch_execute(&settings)).await?;
        Ok(client)
    }

    /// A name may stand for several servers, of which a silent one must hide none either.
    async fn connect_to_host(&self, server: &Server<'_>, tls: &Tls) -> Result<Client, Fault> {
        let (Host::Tcp(name), None) = (server.host, server.ip) else {
            return self.connect_to(*server, tls).await;
        };
        let found = timeout(TIMEOUT, tokio::net::lookup_host((name.as_str(), server.port))).await;
        let mut attempts = Vec::new();
        for address in found.map_err(late)?.map_err(|error| Fault::Database(error.to_string()))? {
            attempts
                .push(self.connect_to(Server { ip: Some(address.ip()), ..*server }, tls).boxed());
        }
        first_to_connect(attempts).await
    }

    async fn connect_to(&self, server: Server<'_>, tls: &Tls) -> Result<Client, Fault> {
        let mut config = self.config_for(&server);
        // PostgreSQL offers no TLS on a local socket.
        let mode = if matches!(server.host, Host::Tcp(_)) { tls.mode } else { SslMode::Disable };
        let (client, connection) = in_time(async {
            match config.ssl_mode(mode).connect(tls.connector.clone()).await {
                // As with psql, `prefer` settles for clear text where TLS cannot be had.
                Err(error) if mode == SslMode::Prefer && may_refuse_only_tls(&error) => {
                    let clear = config.ssl_mode(SslMode::Disable).connect(tls.connector.clone());
                    clear.await
                }
                connected => connected,
            }
        })
        .await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// The handshake failed, or pg_hba.conf has no line for this connection. A wrong password is neither.
fn may_refuse_only_tls(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || error.to_string().contains("TLS handshake")
}

/// Begins each attempt once the one before has failed or had its head start. A slow one goes on,
/// as the servers after it may be standbys that take no writes.
async fn first_to_connect(attempts: Vec<Attempt<'_>>) -> Result<Client, Fault> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    let mut causes = Vec::new();
    loop {
        running.extend(waiting.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(client))) => return Ok(client),
            Ok(Some(Err(fault))) => causes.push(fault.to_string()),
            Ok(None) => break,
            Err(_) => {}
        }
    }
    causes.dedup();
    Err(Fault::Database(causes.join("; ")))
}

fn late(_: tokio::time::error::Elapsed) -> Fault {
    Fault::Database(format!("no answer within {} s", TIMEOUT.as_secs()))
}

pub(super) async fn in_time<T>(
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Fault> {
    Ok(timeout(TIMEOUT, call).await.map_err(late)??)
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let message = excerpt(&causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::Full(message),
            Some(&(SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED)) => Self::Damaged(message),
            Some(&SqlState::DUPLICATE_TABLE) => Self::Foreign,
            None if message.contains("does not support TLS") => {
                Self::Database(format!("{message}; sslmode=disable allows clear text"))
            }
            _ => Self::Database(message),
        }
    }
}
