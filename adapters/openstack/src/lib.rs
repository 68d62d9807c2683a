//! The `openstack` site: each drone is a Nova server. See docs/clouds.md.
//!
//! This crate implements `Provider` of the `cloud` crate, which makes a site of it. It takes the
//! site's keys as `OpenStackConfig`, logs in at Keystone, turns orders into calls to Nova, and
//! returns the project's servers as `Vm`s.

mod account;
mod config;
mod keystone;
mod server;
mod volumes;

use std::collections::BTreeSet;

use async_trait::async_trait;
use dronekeeper_api::{Name, Outcome, ReadError, RefusalKind, is_plain_name};
use dronekeeper_cloud::{Options, Order, Placement, Provider, Receipt, Vm};
use dronekeeper_http::{Failure, Reply, send, with_json};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

pub use self::config::OpenStackConfig;
use self::keystone::Keystone;
use self::server::{LABEL, OWNER, Server};

/// The one option that goes beside the `server` object in a request, rather than inside it.
const HINTS: &str = "os:scheduler_hints";

struct Nova {
    keystone: Keystone,
    microversion: Option<String>,
    keeps_volumes: bool,
}

/// Why a call did not succeed.
#[derive(Clone)]
enum Trouble {
    Transport(Failure),
    /// The request was not sent to Nova, either because there is no token or because the launch
    /// would leave volumes behind.
    NotSent(RefusalKind, String),
    Answered(StatusCode, String),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Transport(failure)
    }
}

impl From<Trouble> for ReadError {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Transport(failure) => failure.into(),
            Trouble::NotSent(_, why) | Trouble::Answered(_, why) => Self::Unavailable(why),
        }
    }
}

impl Trouble {
    fn outcome<T>(self) -> Outcome<T> {
        let (status, why) = match self {
            Self::Transport(failure) => return failure.into(),
            Self::NotSent(kind, why) => return Outcome::refused(kind, &why),
            Self::Answered(status, why) => (status.as_u16(), why),
        };
        let kind = match status {
            403 | 413 if is_about_quota(&why) => RefusalKind::OverQuota,
            401 | 403 => RefusalKind::NotAuthorised,
            413 | 429 => RefusalKind::Throttled,
            400..500 if status != 408 => RefusalKind::Invalid,
            _ => return Outcome::Unknown(why),
        };
        Outcome::refused(kind, &why)
    }
}

fn is_about_quota(words: &str) -> bool {
    let words = words.to_lowercase();
    words.contains("quota") || words.contains("exceed")
}

/// The error message of a reply. Keystone and Nova both put their `message` into an object that is
/// named after the error.
fn complaint(service: &str, reply: &Reply, secret: &str) -> String {
    let body: Value = reply.json().unwrap_or_default();
    let message =
        body.as_object().and_then(|body| body.values().find_map(|error| error["message"].as_str()));
    format!("{service}: {}", reply.complaint(message, secret))
}

#[derive(Deserialize)]
struct One<T> {
    server: T,
}

#[derive(Deserialize)]
struct Page {
    servers: Vec<Server>,
    /// Not empty if another page follows: `next` is the only link that Nova puts here.
    #[serde(default)]
    servers_links: Vec<IgnoredAny>,
}

impl Nova {
    /// Makes one call to Nova. If Nova rejects the token, the call has had no effect, so it is
    /// safely made once more with a new token.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, Trouble> {
        let mut rejected = None;
        loop {
            let session = self.keystone.session(rejected.as_deref()).await?;
            let request =
                self.keystone.http.request(method.clone(), format!("{}/{path}", session.compute));
            let mut request =
                request.header("X-Auth-Token", &session.token).header("Accept", "application/json");
            if let Some(body) = body {
                request = with_json(request, body);
                // Only a request with a body, which is a launch, gets the microversion. Reads stay
                // at 2.1, because later versions change the replies that we parse.
                if let Some(version) = &self.microversion {
                    request = request.header("X-OpenStack-Nova-API-Version", version);
                }
            }
            match send(request).await? {
                reply if reply.status.is_success() => return Ok(reply),
                reply if reply.status == StatusCode::UNAUTHORIZED && rejected.is_none() => {
                    rejected = Some(session)
                }
                reply => {
                    return Err(Trouble::Answered(
                        reply.status,
                        complaint("Nova", &reply, &session.token),
                    ));
                }
            }
        }
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Trouble> {
        Ok(self.call(Method::GET, path, None).await?.json()?)
    }

    /// The `server` object for these options. Its new volumes are marked for deletion with the
    /// server, unless `keep_volumes` or a volume's own options say otherwise.
    async fn server_for(&self, options: &Options) -> Result<Value, Trouble> {
        let mut server = json!(options.0);
        if self.keeps_volumes {
            return Ok(server);
        }
        volumes::delete_with(&mut server);
        let Some(image) = volumes::image_of(&server).map(str::to_owned) else { return Ok(server) };
        let metadata = self.image_metadata(&image).await?;
        volumes::repeat_those_of_image(&mut server, &metadata)
            .map_err(|why| Trouble::NotSent(RefusalKind::Invalid, why.to_owned()))?;
        Ok(server)
    }

    async fn image_metadata(&self, image: &str) -> Result<Value, Trouble> {
        let unread = |why: &str| {
            let harm = "the image's volumes could stay behind, and keep_volumes is not set";
            Trouble::NotSent(RefusalKind::Invalid, format!("{harm}: {why}"))
        };
        // Nova also takes an image's URL, which ends in its id.
        let id = image.rsplit('/').next().filter(|id| is_plain_name(id));
        let id = id.ok_or_else(|| unread("that is no image's id"))?;
        match self.get::<Value>(&format!("images/{id}")).await {
            Err(Trouble::Answered(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, why)) => {
                Err(unread(&why))
            }
            reply => Ok(reply?["image"]["metadata"].clone()),
        }
    }
}

#[async_trait]
impl Provider for Nova {
    /// Nova takes 65,535 characters of base64.
    const MAX_USER_DATA: usize = 49_149;

    /// Lists all of the project's servers. Nova cannot filter by the metadata that holds the mark.
    /// A filter by name could miss a server of ours, as anyone in the project may rename it.
    async fn machines(&self) -> Result<Vec<Vm>, ReadError> {
        let (mut all, mut seen, mut query) = (Vec::new(), BTreeSet::new(), String::new());
        loop {
            let page: Page = self.get(&format!("servers/detail{query}")).await?;
            let (before, last) = (all.len(), page.servers.last().map(|server| server.id.clone()));
            all.extend(
                page.servers
                    .into_iter()
                    .filter(|server| seen.insert(server.id.clone()))
                    .map(Vm::from),
            );
            // Ask for the next page by its marker instead of following Nova's link. The link may
            // name a host behind a proxy, which must not get our token.
            match last.filter(|_| !page.servers_links.is_empty()) {
                None => return Ok(all),
                Some(id) if all.len() > before && is_plain_name(&id) => {
                    query = format!("?marker={id}")
                }
                Some(_) => return Err(ReadError::Unreadable("the pages do not end".to_owned())),
            }
        }
    }

    async fn create(&self, order: &Order<'_>) -> Outcome<Receipt> {
        #[derive(Deserialize)]
        struct Created {
            id: Name,
        }

        let mut server = match self.server_for(order.options).await {
            Ok(server) => server,
            Err(trouble) => return trouble.outcome(),
        };
        let hints = server.as_object_mut().and_then(|keys| Some((HINTS, keys.remove(HINTS)?)));
        if let Some(data) = &order.user_data {
            server["user_data"] = data.as_str().into();
        }
        server["name"] = order.name.into();
        server["metadata"][OWNER] = order.owner.as_str().into();
        server["metadata"][LABEL] = order.label.as_str().into();
        let body = [("server", server)].into_iter().chain(hints).collect();
        match self
            .call(Method::POST, "servers", Some(&body))
            .await
            .and_then(|reply| Ok(reply.json()?))
        {
            Ok(One { server: Created { id } }) => Outcome::Done(Receipt { id, job: None }),
            Err(trouble) => trouble.outcome(),
        }
    }

    async fn check(&self, options: &Options) -> Result<(), ReadError> {
        Ok(self.server_for(options).await.map(drop)?)
    }

    async fn placement(&self, receipt: &Receipt) -> Result<Placement, ReadError> {
        Ok(self.get::<One<Server>>(&format!("servers/{}", receipt.id)).await?.server.placement())
    }

    async fn delete(&self, id: &str) -> Outcome {
        match self.call(Method::DELETE, &format!("servers/{id}"), None).await {
            Ok(_) | Err(Trouble::Answered(StatusCode::NOT_FOUND, _)) => Outcome::Done(()),
            Err(trouble) => trouble.outcome(),
        }
    }
}
