//! A shell in a running pod, for clusters whose commands are on no host that we can log in to.

use dronekeeper_api::{Context, Invalid};
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::cluster::Cluster;
use crate::connection::{Connection, NAME_RULE, is_object_name};
use crate::errors::Failure;
use crate::pod_state::{self, is_ready, is_terminating};

const BUFFER: usize = 64 << 10;

/// Which pod.
#[derive(Debug, Clone)]
pub enum Target {
    /// The one with this name.
    Named(String),
    /// The first ready pod that has these labels.
    Selected(String),
}

/// Opens shells in one pod.
pub struct PodShell {
    cluster: Cluster,
    target: Target,
    container: Option<String>,
}

/// A running `sh`. Dropping it hangs up.
pub struct Session {
    /// Its standard input.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Its standard output.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Its standard error.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    _link: AttachedProcess,
}

impl Target {
    /// From the keys `pod` and `selector`.
    pub fn of(pod: Option<&str>, selector: Option<&str>) -> Result<Self, Invalid> {
        match (pod, selector) {
            (Some(name), None) => Invalid::unless(is_object_name(name), "pod", NAME_RULE)
                .map(|()| Self::Named(name.into())),
            (None, Some(labels)) if !labels.trim().is_empty() => Ok(Self::Selected(labels.into())),
            _ => Err(Invalid::new("pod", "is required, or else `selector`, but not both")),
        }
    }
}

impl PodShell {
    /// Makes no connection yet. That happens when the first shell is opened.
    pub fn new(
        connection: &Connection,
        target: Target,
        container: Option<String>,
        context: &Context<'_>,
    ) -> Result<Self, Invalid> {
        Ok(Self { cluster: Cluster::new(connection, context)?, target, container })
    }

    /// Starts a shell, or says why it could not. No command has been sent yet, so a failure proves
    /// that none has run.
    pub async fn open(&self) -> Result<Session, String> {
        self.try_open().await.map_err(|failure| failure.message)
    }

    async fn try_open(&self) -> Result<Session, Failure> {
        let name = match &self.target {
            Target::Named(name) => name.clone(),
            Target::Selected(labels) => {
                let pods = self.cluster.list_pods(labels).await?;
                let ready = pods.iter().find(|pod| is_ready(pod) && !is_terminating(pod));
                let ready = ready
                    .ok_or_else(|| Failure::invalid(format!("no pod with {labels} is ready")))?;
                pod_state::name(ready).to_owned()
            }
        };
        let options = AttachParams {
            container: self.container.clone(),
            ..AttachParams::default()
                .stdin(true)
                .max_stdin_buf_size(BUFFER)
                .max_stdout_buf_size(BUFFER)
        };
        let in_pod = |failure: Failure| {
            Failure::invalid(format!("exec in the pod {name}: {}", failure.message))
        };
        let mut link = self
            .cluster
            .call(self.cluster.pods().await?.exec(&name, ["sh"], &options))
            .await
            .map_err(in_pod)?;
        match (link.stdin(), link.stdout(), link.stderr()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok(Session {
                stdin: Box::new(stdin),
                stdout: Box::new(stdout),
                stderr: Box::new(stderr),
                _link: link,
            }),
            _ => Err(Failure::invalid("the shell has no streams")),
        }
    }
}
