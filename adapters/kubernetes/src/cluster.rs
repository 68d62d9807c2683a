//! A client for one cluster and its default namespace, with a time-out on its calls.

use std::fmt::Debug;
use std::time::Duration;

use dronekeeper_api::{Context, Invalid, RefusalKind, duration};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::connection::Connection;
use crate::errors::Failure;

/// The size of a listing's pages, the same as `kubectl` asks for.
const PAGE: u32 = 500;

pub(crate) struct Cluster {
    connection: Connection,
    pub(crate) timeout: Duration,
    client: OnceCell<Client>,
}

impl Cluster {
    pub(crate) fn new(connection: &Connection, context: &Context<'_>) -> Result<Self, Invalid> {
        connection.check_files()?;
        Ok(Self {
            connection: connection.clone(),
            timeout: context.timeout,
            client: OnceCell::new(),
        })
    }

    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        let connect = || async {
            let config = self.connection.config().await.map_err(Failure::invalid)?;
            Client::try_from(config).map_err(|error| Failure::from(error).before_the_change())
        };
        self.client.get_or_try_init(connect).await.cloned()
    }

    pub(crate) async fn pods(&self) -> Result<Api<Pod>, Failure> {
        self.api(None).await
    }

    pub(crate) async fn api<K>(&self, namespace: Option<&str>) -> Result<Api<K>, Failure>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let client = self.client().await?;
        Ok(Api::namespaced(client.clone(), namespace.unwrap_or(client.default_namespace())))
    }

    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let late = |_| {
            Failure::unknown(format!(
                "Kubernetes did not answer within {}",
                duration::display(self.timeout)
            ))
        };
        Ok(tokio::time::timeout(self.timeout, call).await.map_err(late)??)
    }

    pub(crate) async fn list_pods(&self, selector: &str) -> Result<Vec<Pod>, Failure> {
        self.list(self.pods().await?, selector, without_bulk).await
    }

    /// All objects with these labels, each passed through `trim`. The server answers all pages from
    /// the same moment, so no object can slip between two pages.
    pub(crate) async fn list<K: Clone + Debug + DeserializeOwned>(
        &self,
        api: Api<K>,
        selector: &str,
        trim: fn(K) -> K,
    ) -> Result<Vec<K>, Failure> {
        let all_pages = async {
            let (mut objects, mut request) =
                (Vec::new(), ListParams::default().labels(selector).limit(PAGE));
            loop {
                let page = api.list(&request).await?;
                objects.extend(page.items.into_iter().map(trim));
                match page.metadata.continue_.filter(|token| !token.is_empty()) {
                    Some(token) => request = request.continue_token(&token),
                    None => return Ok(objects),
                }
            }
        };
        self.call(all_pages).await
    }

    /// Asks whether we may do this to a `resource` or `resource/subresource`, without doing it.
    pub(crate) async fn require_right(
        &self,
        verb: &str,
        group: &str,
        resource: &str,
        name: Option<&str>,
    ) -> Result<(), Failure> {
        let client = self.client().await?;
        let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            namespace: Some(client.default_namespace().to_owned()),
            verb: Some(verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(kind.to_owned()),
            subresource: Some(part.to_owned()),
            name: name.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        let mut question = SelfSubjectAccessReview::default();
        question.spec.resource_attributes = Some(attributes);
        // Only a clear denial fails. If we may not even ask, the first real call will show whether
        // we have the right.
        match self.call(Api::all(client).create(&PostParams::default(), &question)).await {
            Ok(SelfSubjectAccessReview { status: Some(answer), .. }) if !answer.allowed => Err(
                Failure::refused(RefusalKind::NotAuthorised, format!("may not {verb} {resource}")),
            ),
            _ => Ok(()),
        }
    }
}

/// Drops the fields that we never read, which make up most of a pod's size.
fn without_bulk(mut pod: Pod) -> Pod {
    pod.metadata.managed_fields = None;
    if let Some(spec) = &mut pod.spec {
        (spec.containers, spec.init_containers, spec.volumes) = (Vec::new(), None, None);
    }
    pod
}
