//! The HTTP server. It has a thread and a copy of the state of its own, so that no request can
//! delay the planner.

mod access;
mod connections;
mod extract;
mod giving;
mod openapi;
mod pages;
mod reading;
mod routes;

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dronekeeper_api::Name;
use tokio::sync::{Semaphore, mpsc, watch};

pub(crate) use self::access::Access;
use self::extract::Problem;
use crate::desk::DeskError;
use crate::planner::Policy;
use crate::registry::{Location, Registry};
use crate::telemetry::{ActionMetrics, Board, Bulletin, Pulse};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {1}")]
pub(crate) struct ListenError(SocketAddr, std::io::Error);

/// What the server takes from the configuration.
pub(crate) struct Terms {
    pub(crate) name: Name,
    pub(crate) policy: Policy,
    pub(crate) registry: Location,
    pub(crate) access: Access,
}

/// The manager's end.
pub(crate) struct Server {
    terms: watch::Sender<Arc<Terms>>,
    bulletins: mpsc::UnboundedSender<Bulletin>,
}

/// What requests are answered from.
struct Shared {
    terms: watch::Receiver<Arc<Terms>>,
    board: Mutex<Board>,
    pulse: Pulse,
    actions: ActionMetrics,
    /// Apart, so that a long read of the history holds up no order.
    reading_lane: Arc<Semaphore>,
    order_lane: Arc<Semaphore>,
}

impl Server {
    pub(crate) fn start(
        terms: Arc<Terms>,
        pulse: Pulse,
        actions: ActionMetrics,
    ) -> Result<Self, ListenError> {
        let address = terms.access.address;
        Self::try_start(terms, pulse, actions).map_err(|error| ListenError(address, error))
    }

    fn try_start(terms: Arc<Terms>, pulse: Pulse, actions: ActionMetrics) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = listen(&terms.access)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (terms, (bulletins, mut inbox)) =
            (watch::Sender::new(terms), mpsc::unbounded_channel());
        let shared = Arc::new(Shared {
            terms: terms.subscribe(),
            board: Mutex::default(),
            pulse,
            actions,
            reading_lane: Arc::new(Semaphore::new(1)),
            order_lane: Arc::new(Semaphore::new(1)),
        });
        runtime.spawn(connections::accept(listener, shared.clone()));
        std::thread::Builder::new().name("web".to_owned()).spawn(move || {
            runtime.block_on(async {
                while let Some(bulletin) = inbox.recv().await {
                    shared.board().take(bulletin);
                }
            });
        })?;
        Ok(Self { terms, bulletins })
    }

    pub(crate) fn tell(&self, bulletin: Bulletin) {
        let _the_thread_has_gone = self.bulletins.send(bulletin);
    }

    pub(crate) fn set_terms(&self, terms: Arc<Terms>) {
        self.terms.send_replace(terms);
    }
}

fn listen(access: &Access) -> std::io::Result<TcpListener> {
    let listener = match TcpListener::bind(access.address) {
        // Nobody but the reader of its link looks for a demo.
        Err(error) if error.kind() == ErrorKind::AddrInUse && access.demo_token().is_some() => {
            TcpListener::bind((access.address.ip(), 0))
        }
        bound => bound,
    }?;
    listener.set_nonblocking(true)?;
    let scheme = if access.tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}/", listener.local_addr()?);
    tracing::info!("serving on {url}");
    if access.tls.is_none() && !access.address.ip().is_loopback() {
        tracing::warn!("without api.tls, tokens cross the network in the clear");
    }
    if let Some(token) = access.demo_token() {
        let _nobody_reads = writeln!(std::io::stdout(), "\nThe dashboard: {url}#token={token}\n");
    }
    Ok(listener)
}

impl Shared {
    fn terms(&self) -> Arc<Terms> {
        self.terms.borrow().clone()
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works on a connection of its own, and on another thread, as SQLite blocks.
    async fn at_the_registry<T: Send + 'static>(
        &self,
        lane: &Arc<Semaphore>,
        work: impl AsyncFnOnce(Option<&mut Registry>, &Policy) -> Result<T, DeskError> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = lane.clone().acquire_owned().await.map_err(Problem::internal)?;
        let (terms, runtime) = (self.terms(), tokio::runtime::Handle::current());
        let visit = move || {
            let _turn = turn;
            runtime.block_on(async {
                work(Registry::visit(&terms.registry).await?.as_mut(), &terms.policy).await
            })
        };
        Ok(tokio::task::spawn_blocking(visit).await.map_err(Problem::internal)??)
    }
}
