//! The HTTP server of every stand-in.

use std::cell::RefCell;
use std::error::Error;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;

use axum::body::{Body, to_bytes};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::{LocalSet, spawn_local};

pub(crate) struct Request {
    pub(crate) method: String,
    /// The path and the query.
    pub(crate) url: String,
    pub(crate) body: String,
    headers: hyper::HeaderMap,
}

impl Request {
    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub(crate) enum Reply {
    Sent(hyper::Response<String>),
    /// The link closes.
    Cut,
    /// The link stays open, and silent.
    #[cfg(feature = "ec2")]
    Withheld,
}

impl Reply {
    pub(crate) fn new(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Self {
        let head = hyper::Response::builder().status(status);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        Self::Sent(head.body(body.to_string()).unwrap())
    }
}

/// Answers one whole request at a time, from any number of connections. Port 0 takes a free one.
pub(crate) fn listen(
    port: u16,
    answer: impl FnMut(Request) -> Reply + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    std::thread::spawn(move || LocalSet::new().block_on(&runtime, accept(listener, answer)));
    address
}

async fn accept(listener: TcpListener, answer: impl FnMut(Request) -> Reply + 'static) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let answer = Rc::new(RefCell::new(answer));
    loop {
        let (link, answer) = (TokioIo::new(listener.accept().await.unwrap().0), answer.clone());
        let service = service_fn(move |request| exchange(request, answer.clone()));
        // A request takes effect even if its sender has been killed since.
        spawn_local(http1::Builder::new().half_close(true).serve_connection(link, service));
    }
}

async fn exchange(
    request: hyper::Request<Incoming>,
    answer: Rc<RefCell<impl FnMut(Request) -> Reply>>,
) -> Result<hyper::Response<String>, Box<dyn Error + Send + Sync>> {
    let (head, body) = request.into_parts();
    let body = crate::support::text(&to_bytes(Body::new(body), usize::MAX).await?);
    let (method, url) = (head.method.to_string(), head.uri.to_string());
    let reply = answer.borrow_mut()(Request { method, url, body, headers: head.headers });
    match reply {
        Reply::Sent(response) => Ok(response),
        Reply::Cut => Err("cut".into()),
        #[cfg(feature = "ec2")]
        Reply::Withheld => std::future::pending().await,
    }
}

/// A server with a pool of threads can leave one waiting for good, behind others that are kept alive.
#[test]
fn every_connection_of_a_burst_is_answered_while_the_others_stay_open() {
    let address = listen(0, |_| Reply::new(200, &[], ""));
    let mut links: Vec<_> = (0..64).map(|_| TcpStream::connect(address).unwrap()).collect();
    for link in &mut links {
        link.set_read_timeout(Some(*crate::support::PATIENCE)).unwrap();
        link.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut status = [0; 12];
        link.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}
