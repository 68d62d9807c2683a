//! Accepts connections, and bounds how many there are and how long they last.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// Well below the usual limit of 1024 open files, which the manager's own work needs.
const MOST_CONNECTIONS: usize = 256;
/// How long to wait for the TLS handshake, for a request's head, and between two requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long a connection takes no new request, and has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(60);
const LONGEST_HEAD: usize = 32 << 10;

pub(super) async fn accept(
    listener: TcpListener,
    router: Router,
    tls: impl Fn() -> Option<TlsAcceptor>,
) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // At the limit the oldest connection is dropped. If new ones were refused instead, idle
        // clients could keep the health probes out.
        if open.len() >= MOST_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let (router, tls) = (router.clone(), tls());
        open.push_back(tokio::spawn(async move {
            let Some(tls) = tls else { return serve(stream, peer, router).await };
            if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
                serve(stream, peer, router).await;
            }
        }));
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(LONGEST_HEAD)
            .serve_connection(TokioIo::new(stream), service)
    );
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _finished_or_not = timeout(LIFETIME, connection).await;
    }
}
