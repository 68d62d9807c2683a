//! The keys that say which cluster, as whom, and in which namespace.

use std::path::PathBuf;

use dronekeeper_api::{Context, Invalid, Secret, excerpt};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kubeconfig, or a host with a token; with neither, the credentials of the pod that we run in.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    host: Option<String>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    pub(crate) namespace: Option<String>,
}

/// Whether `text` can name an object, and so stand in a URL's path.
pub(crate) fn is_object_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || c == '-' || c == '.')
}

pub(crate) const NAME_RULE: &str = "may hold only lower-case letters, digits, dots and -";

impl Connection {
    /// Checks the values and makes paths absolute.
    pub fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        for file in
            [&mut self.kubeconfig, &mut self.token_file, &mut self.ca_file].into_iter().flatten()
        {
            let home = file.strip_prefix("~").ok().zip(std::env::home_dir());
            *file = home.map_or_else(|| context.folder.join(&file), |(rest, home)| home.join(rest));
        }
        let (has_file, has_host) = (self.kubeconfig.is_some(), self.host.is_some());
        Invalid::unless(!has_file || !has_host, "host", "cannot go with `kubeconfig`")?;
        Invalid::unless(has_file || self.context.is_none(), "context", "needs a `kubeconfig`")?;
        let given = [
            ("token", self.token.is_some()),
            ("token_file", self.token_file.is_some()),
            ("ca_file", self.ca_file.is_some()),
        ];
        for (key, is_given) in given {
            Invalid::unless(has_host || !is_given, key, "needs a `host`")?;
        }
        let has_one_token = self.token.is_some() != self.token_file.is_some();
        Invalid::unless(
            !has_host || has_one_token,
            "host",
            "needs either `token_file` or `token`",
        )?;
        Invalid::unless(
            self.namespace.as_deref().is_none_or(is_object_name),
            "namespace",
            NAME_RULE,
        )?;
        self.host.as_deref().map_or(Ok(()), |host| of_host(host).map(drop))
    }

    /// Finds the faults in local files that would otherwise show only at the first call.
    pub(crate) fn check_files(&self) -> Result<(), Invalid> {
        for (key, file) in [("token_file", &self.token_file), ("ca_file", &self.ca_file)] {
            if let Some((file, Err(error))) =
                file.as_ref().map(|file| (file, std::fs::File::open(file)))
            {
                return Err(Invalid::new(key, format!("cannot read {}: {error}", file.display())));
            }
        }
        self.read_kubeconfig().map(drop)
    }

    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>, Invalid> {
        let read = |file: &PathBuf| {
            Kubeconfig::read_from(file).map_err(|error| {
                // Keep only the error's first line. The others would quote the file, which holds
                // credentials.
                let cause = excerpt(error.to_string().lines().next().unwrap_or_default());
                Invalid::new("kubeconfig", format!("{}: {cause}", file.display()))
            })
        };
        self.kubeconfig.as_ref().map(read).transpose()
    }

    pub(crate) async fn config(&self) -> Result<Config, String> {
        let mut config =
            match (self.read_kubeconfig().map_err(|error| error.to_string())?, &self.host) {
                (Some(file), _) => {
                    let options =
                        KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                    let config = Config::from_custom_kubeconfig(file, &options).await;
                    config.map_err(|error| format!("kubeconfig: {error}"))?
                }
                (None, Some(host)) => {
                    let mut config = of_host(host).map_err(|error| error.to_string())?;
                    config.auth_info.token =
                        self.token.as_ref().map(|token| token.expose().trim().into());
                    config.auth_info.token_file =
                        self.token_file.as_ref().map(|file| file.display().to_string());
                    config.root_cert_file = self.ca_file.clone();
                    config
                }
                (None, None) => Config::incluster().map_err(|error| {
                    format!("neither `kubeconfig` nor `host` is given, and this is no pod: {error}")
                })?,
            };
        if !is_verified(&config) {
            return Err(
                "the kubeconfig turns TLS or its verification off; give it the cluster's CA"
                    .to_owned(),
            );
        }
        // The client must not retry by itself. Its first try might take effect and its second be
        // refused, and we would take that refusal as proof that nothing was done.
        config.default_retry = false;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(config)
    }
}

fn of_host(host: &str) -> Result<Config, Invalid> {
    let config = host
        .parse()
        .ok()
        .map(Config::new)
        .filter(|config| is_verified(config) && !host.contains('@'));
    config.ok_or_else(|| {
        Invalid::new("host", "must be a URL such as https://cluster.example.org:6443")
    })
}

/// Whether the connection uses verified TLS. Plain HTTP is accepted on loopback, for
/// `kubectl proxy`.
fn is_verified(config: &Config) -> bool {
    let url = &config.cluster_url;
    match url.scheme_str() {
        Some("https") => !config.accept_invalid_certs,
        Some("http") => matches!(url.host(), Some("127.0.0.1" | "localhost" | "[::1]")),
        _ => false,
    }
}
