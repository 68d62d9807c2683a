//! The keys of `batch_system.rest`.

use std::path::PathBuf;
use std::sync::Arc;

use dronekeeper_api::{Command, Context, Executor, Invalid};
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::slurmrestd::Rest;
use super::token::{Source, Tokens};
use super::version::VERSIONS;

/// For how many intervals the commands serve in place of a slurmrestd that has failed.
const PAUSE_INTERVALS: u32 = 6;

/// Where slurmrestd is, and how to log in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RestConfig {
    url: String,
    token_file: Option<PathBuf>,
    token_command: Option<Vec<String>>,
    user: Option<String>,
    ca_file: Option<PathBuf>,
    version: Option<String>,
}

impl RestConfig {
    pub(crate) fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        for file in [&mut self.token_file, &mut self.ca_file].into_iter().flatten() {
            *file = context.folder.join(&file).components().collect();
        }
        let url = self.url()?;
        let is_https = url.scheme() == "https";
        Invalid::unless(self.ca_file.is_none() || is_https, "ca_file", "needs an https:// url")?;
        self.source().map(drop).and(self.versions().map(drop))
    }

    pub(crate) fn build(
        &self,
        executor: Arc<dyn Executor>,
        context: &Context<'_>,
    ) -> Result<Rest, Invalid> {
        let mut url = self.url()?;
        // A proxy from the environment would get to see the token, so none is used.
        let mut http =
            dronekeeper_http::client(&url, self.ca_file.as_deref(), context.timeout)?.no_proxy();
        if url.scheme() == "unix" {
            http = http.unix_socket(PathBuf::from(url.path()));
            url = parse_url("http://localhost")?;
        }
        let connection = Connection {
            http: dronekeeper_http::finish(http, "url")?,
            base: url.as_str().trim_end_matches('/').to_owned(),
            tokens: Tokens::new(self.source()?, self.user.clone(), executor),
        };
        Ok(Rest::new(connection, self.versions()?, context.interval * PAUSE_INTERVALS))
    }

    fn url(&self) -> Result<Url, Invalid> {
        let url = parse_url(&self.url)?;
        let is_bare =
            url.username().is_empty() && url.password().is_none() && url.query().is_none();
        Invalid::unless(is_bare, "url", "must hold no user, password or query")?;
        let has_version = url.path().contains("/slurm/v0.");
        Invalid::unless(!has_version, "url", "must end before /slurm/v0.0.N, which is negotiated")?;
        Ok(url)
    }

    fn source(&self) -> Result<Source, Invalid> {
        match (&self.token_file, self.token_command.as_deref()) {
            (Some(file), None) => Ok(Source::File(file.clone())),
            (None, Some([program, args @ ..])) => {
                Ok(Source::Command(Command::read(program).args(args)))
            }
            (None, Some([])) => Err(Invalid::new("token_command", "must name a program")),
            (None, None) => Err(Invalid::new("token_file", "is required, or else `token_command`")),
            (Some(_), Some(_)) => Err(Invalid::new("token_command", "cannot go with `token_file`")),
        }
    }

    fn versions(&self) -> Result<Vec<u32>, Invalid> {
        let Some(version) = &self.version else { return Ok(VERSIONS.to_vec()) };
        let number =
            version.trim_start_matches('v').strip_prefix("0.0.").and_then(|n| n.parse().ok());
        let known = number.filter(|number| VERSIONS.contains(number));
        known
            .map(|number| vec![number])
            .ok_or_else(|| Invalid::new("version", "must be v0.0.38 to v0.0.45"))
    }
}

fn parse_url(text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "unix"));
    url.ok_or_else(|| Invalid::new("url", "must begin with https://, http:// or unix://"))
}
