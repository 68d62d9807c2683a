//! The HTTP server: the API, the dashboard, the probes and the metrics.
//!
//! It owns a thread and a copy of the manager's state, so that no request can delay the planner.
//! [`Server::start`] takes the [`WebSettings`] and any further [`Listener`]s, and returns the
//! handle through which the manager sends updates. Orders and queries of the history use a
//! connection of their own to the registry.

mod access;
mod connections;
pub(crate) mod extract;
mod openapi;
mod orders;
mod pages;
mod past;
mod queries;
mod routes;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use dronekeeper_api::Name;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::access::{Access, acceptor, random_bytes, token_in};
use self::extract::Problem;
pub(crate) use self::orders::give;
use crate::operations::OperationError;
use crate::planner::Policy;
use crate::registry::{Location, Registry, this_process};
use crate::telemetry::{ActionMetrics, Heartbeat, StatusCache, StatusUpdate};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListenError {
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, std::io::Error),
    #[error("cannot start the HTTP server: {0}")]
    Start(#[from] std::io::Error),
}

/// What the server takes from the configuration.
pub(crate) struct WebSettings {
    pub(crate) name: Name,
    pub(crate) policy: Policy,
    pub(crate) registry: Location,
    pub(crate) access: Option<Access>,
}

/// Gives the TLS acceptor for a new connection, or `None` for plain HTTP. It is asked for each
/// connection, so that a reload can replace the certificate.
type CurrentTls = Box<dyn Fn() -> Option<TlsAcceptor> + Send>;

/// A further address to serve on, with routes that are defined outside this folder.
pub(crate) struct Listener {
    /// What the log calls it.
    pub(crate) name: &'static str,
    pub(crate) address: SocketAddr,
    pub(crate) router: Box<dyn FnOnce(Arc<Shared>) -> Router>,
    pub(crate) tls: CurrentTls,
}

/// The manager's handle on the web thread.
pub(crate) struct Server {
    settings: watch::Sender<Arc<WebSettings>>,
    updates: mpsc::UnboundedSender<StatusUpdate>,
}

/// What the handlers answer from.
pub(crate) struct Shared {
    settings: watch::Receiver<Arc<WebSettings>>,
    cache: Mutex<StatusCache>,
    heartbeat: Heartbeat,
    actions: ActionMetrics,
    /// This process, as `status` names it.
    process: String,
    /// Queries and orders each use the registry one at a time, in separate lanes, so that a long
    /// query of the history holds up no order.
    query_lane: Arc<Semaphore>,
    order_lane: Arc<Semaphore>,
}

impl Server {
    pub(crate) fn start(
        settings: Arc<WebSettings>,
        further: Vec<Listener>,
        heartbeat: Heartbeat,
        actions: ActionMetrics,
    ) -> Result<Self, ListenError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, (updates, mut inbox)) =
            (watch::Sender::new(settings.clone()), mpsc::unbounded_channel());
        let shared = Arc::new(Shared {
            settings: sender.subscribe(),
            cache: Mutex::default(),
            heartbeat,
            actions,
            process: this_process(),
            query_lane: Arc::new(Semaphore::new(1)),
            order_lane: Arc::new(Semaphore::new(1)),
        });
        let serve = |socket, router, tls: CurrentTls| {
            let _inside = runtime.enter();
            let socket = tokio::net::TcpListener::from_std(socket)?;
            runtime.spawn(connections::accept(socket, router, tls));
            Ok::<_, ListenError>(())
        };
        if let Some(access) = &settings.access {
            let current = sender.subscribe();
            let tls = Box::new(move || current.borrow().access.as_ref()?.tls.clone());
            serve(listen_for_the_api(access)?, routes::router(&shared), tls)?;
        }
        for Listener { name, address, router, tls } in further {
            let (socket, _) = listen(address, &format!("{name} "), tls().is_some())?;
            serve(socket, router(shared.clone()), tls)?;
        }
        std::thread::Builder::new().name("web".to_owned()).spawn(move || {
            runtime.block_on(async {
                while let Some(update) = inbox.recv().await {
                    shared.cache().take(update);
                }
            });
        })?;
        Ok(Self { settings: sender, updates })
    }

    pub(crate) fn publish(&self, update: StatusUpdate) {
        let _the_thread_has_gone = self.updates.send(update);
    }

    pub(crate) fn set_settings(&self, settings: Arc<WebSettings>) {
        self.settings.send_replace(settings);
    }
}

/// Binds `address`, and returns the socket and its URL.
fn listen(
    address: SocketAddr,
    what: &str,
    has_tls: bool,
) -> Result<(TcpListener, String), ListenError> {
    let listener = TcpListener::bind(address).map_err(|error| ListenError::Bind(address, error))?;
    listener.set_nonblocking(true)?;
    let url = format!("{}://{}/", if has_tls { "https" } else { "http" }, listener.local_addr()?);
    tracing::info!("serving {what}on {url}");
    Ok((listener, url))
}

fn listen_for_the_api(access: &Access) -> Result<TcpListener, ListenError> {
    let (address, has_tls) = (access.address, access.tls.is_some());
    let (listener, url) = match listen(address, "", has_tls) {
        // A demo prints its link, so any free port will do if the configured one is taken.
        Err(ListenError::Bind(..)) if access.demo_token().is_some() => {
            listen((address.ip(), 0).into(), "", has_tls)
        }
        bound => bound,
    }?;
    if !has_tls && !address.ip().is_loopback() {
        tracing::warn!("without api.tls, tokens cross the network in the clear");
    }
    if let Some(token) = access.demo_token() {
        let _nobody_reads = writeln!(std::io::stdout(), "\nThe dashboard: {url}#token={token}\n");
    }
    Ok(listener)
}

impl Shared {
    pub(crate) fn settings(&self) -> Arc<WebSettings> {
        self.settings.borrow().clone()
    }

    pub(crate) fn cache(&self) -> MutexGuard<'_, StatusCache> {
        self.cache.lock()
    }

    /// The cache, or a 503 if this manager stands by. Its cache is empty then, and an answer from
    /// it would look like a pool without drones.
    pub(crate) fn cache_if_leading(&self) -> Result<MutexGuard<'_, StatusCache>, Problem> {
        let standing_by = || {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "this manager is not the one that acts")
        };
        Some(self.cache()).filter(|cache| cache.is_leading).ok_or_else(standing_by)
    }

    /// Runs `work` when `lane` is free, with a new connection to the registry. It runs on another
    /// thread, as SQLite blocks and would stall all other requests.
    async fn with_registry<T: Send + 'static>(
        &self,
        lane: &Arc<Semaphore>,
        work: impl AsyncFnOnce(Option<&mut Registry>, &Policy) -> Result<T, OperationError>
        + Send
        + 'static,
    ) -> Result<T, Problem> {
        let turn = lane.clone().acquire_owned().await.map_err(Problem::internal)?;
        let (settings, runtime) = (self.settings(), tokio::runtime::Handle::current());
        let visit = move || {
            let _turn = turn;
            runtime.block_on(async {
                work(Registry::open_existing(&settings.registry).await?.as_mut(), &settings.policy)
                    .await
            })
        };
        Ok(tokio::task::spawn_blocking(visit).await.map_err(Problem::internal)??)
    }
}
