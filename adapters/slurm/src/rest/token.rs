//! The JSON Web Token that slurmrestd wants, kept fresh. No message ever shows the token.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use dronekeeper_api::{Command, Executor, Time, normalise_text};
use serde::Deserialize;
use tokio::sync::Mutex;

/// The most that is read of a token file. It is far more than any token.
const MAX_BYTES: u64 = 64 << 10;

pub(super) enum Source {
    /// Read for each request, so that the operator can renew the token at any time.
    File(PathBuf),
    /// Run again when half of its token's life is over.
    Command(Command),
}

#[derive(Clone)]
pub(super) struct Token {
    pub(super) text: String,
    /// The token's user, whom Slurm 22.05 wants named in a header of its own.
    pub(super) user: Option<String>,
    pub(super) expires: Option<Time>,
}

#[derive(Default, Deserialize)]
struct Claims {
    exp: Option<i64>,
    sun: Option<String>,
    username: Option<String>,
}

pub(super) struct Tokens {
    source: Source,
    user: Option<String>,
    executor: Arc<dyn Executor>,
    /// The command's last token, and when to ask for the next.
    kept: Mutex<Option<(Token, Option<Time>)>>,
}

impl Tokens {
    pub(super) fn new(source: Source, user: Option<String>, executor: Arc<dyn Executor>) -> Self {
        Self { source, user, executor, kept: Mutex::default() }
    }

    pub(super) async fn get(&self) -> Result<Token, String> {
        let command = match &self.source {
            Source::Command(command) => command,
            Source::File(file) => {
                let mut bytes = Vec::new();
                std::fs::File::open(file)
                    .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
                    .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
                return self
                    .parse(&bytes)
                    .ok_or_else(|| format!("{} holds no token", file.display()));
            }
        };
        let (mut kept, now) = (self.kept.lock().await, Time::now());
        if let Some((token, _)) = kept.as_ref().filter(|(_, due)| due.is_none_or(|due| now < due)) {
            return Ok(token.clone());
        }
        let output = self.executor.run(command).await.map_err(|error| error.to_string())?;
        let output = output.successful(&command.program).map_err(|error| error.to_string())?;
        let token = self.parse(&output.stdout);
        let token = token.ok_or_else(|| format!("{} printed no token", command.program))?;
        *kept = Some((token.clone(), token.expires.map(|end| now + end.since(now) / 2)));
        Ok(token)
    }

    /// Drops the token that the command gave, so that the next request gets a new one. Returns
    /// whether there was a token to drop.
    pub(super) async fn discard(&self) -> bool {
        self.kept.lock().await.take().is_some()
    }

    /// Takes the token by itself, or as `scontrol token` prints it.
    fn parse(&self, bytes: &[u8]) -> Option<Token> {
        let text = String::from_utf8_lossy(bytes);
        let text = normalise_text(&text);
        let text = text.trim().trim_start_matches("export ").trim_start_matches("SLURM_JWT=");
        let text = text.trim_matches(['"', '\'']);
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let payload = text.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Claims =
            payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Some(Token {
            text: text.to_owned(),
            user: self.user.clone().or(claims.sun).or(claims.username),
            expires: claims.exp.map(|seconds| Time::from_millis(seconds.saturating_mul(1000))),
        })
    }
}
