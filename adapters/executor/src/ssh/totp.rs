//! Answers keyboard-interactive prompts with time-based one-time passwords (RFC 6238).

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dronekeeper_api::Invalid;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use totp_rs::{Builder, Secret, Totp};

const STEP: u64 = 30;

/// The script that ssh runs to answer a prompt, in place of asking at a terminal. The script gets
/// only the current codes, never the secrets.
const ASKPASS: &str = r#"#!/bin/sh
n=0
while eval "prompt=\${TOTP_PROMPT_$n-} code=\${TOTP_CODE_$n-}" && [ "$code" ]; do
    case $1 in *"$prompt"*) echo "$code"; exit ;; esac
    n=$((n + 1))
done
echo "no totp entry matches the prompt: $1" >&2
exit 1
"#;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TotpConfig {
    /// Some of the prompt's text. Without any, every prompt is answered.
    #[serde(default)]
    prompt: String,
    secret_file: Option<PathBuf>,
    secret: Option<dronekeeper_api::Secret>,
}

impl TotpConfig {
    pub(crate) fn resolve(&mut self, folder: &Path) -> Result<(), Invalid> {
        self.secret_file = self.secret_file.take().map(|file| folder.join(file));
        Invalid::unless(
            self.secret.is_some() != self.secret_file.is_some(),
            "totp",
            "needs either `secret_file` or `secret`",
        )
    }

    fn digits(&self) -> Result<String, String> {
        let text = match &self.secret_file {
            Some(file) => dronekeeper_api::read_text(file, 4096)?,
            None => self.secret.iter().map(dronekeeper_api::Secret::expose).collect(),
        };
        // Enrolment pages show the secret in groups, and in upper or lower case.
        Ok(text
            .to_uppercase()
            .chars()
            .filter(|c| !c.is_whitespace() && !"-=".contains(*c))
            .collect())
    }
}

pub(crate) struct Answers {
    entries: Vec<(String, Totp)>,
    /// A digest of the secrets, by which `claim_step` recognises logins that share them.
    digest: u64,
}

impl Answers {
    pub(crate) fn load(entries: &[TotpConfig]) -> Result<Self, Invalid> {
        let load = |entry: &TotpConfig| {
            let origin = entry
                .secret_file
                .as_ref()
                .map_or("secret".to_owned(), |file| file.display().to_string());
            let bad = |cause: &str| Invalid::new("totp", format!("{origin}: {cause}"));
            let digits = entry.digits().map_err(|why| bad(&why))?;
            let secret =
                Secret::try_from_base32(digits.clone()).ok().filter(|_| !digits.is_empty());
            let secret = secret.ok_or_else(|| bad("holds no secret in base32"))?;
            // Many centres still hand out secrets shorter than the RFC asks for.
            Ok((entry.prompt.clone(), Builder::new().with_secret(secret).build_noncompliant()))
        };
        Ok(Self {
            entries: entries.iter().map(load).collect::<Result<_, _>>()?,
            digest: dronekeeper_api::digest(
                &entries.iter().flat_map(TotpConfig::digits).collect::<String>(),
            ),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Claims the current 30-second step for one login. `None` if a login with the same secrets, to
    /// any host, has already used this step's codes.
    fn claim_step(&self) -> Option<u64> {
        static USED: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
        let step = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / STEP;
        let mut used = USED.lock();
        (used.insert(self.digest, step) != Some(step)).then_some(step)
    }

    /// The variables that make ssh answer prompts by itself. A server accepts each code only once,
    /// so a second login within the same 30 seconds waits here for the next code.
    pub(super) async fn variables(&self, folder: &Path) -> io::Result<Vec<(String, String)>> {
        let step = loop {
            match self.claim_step() {
                Some(step) => break step,
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        };
        let askpass = folder.join("askpass");
        std::fs::write(&askpass, ASKPASS)?;
        std::fs::set_permissions(&askpass, std::fs::Permissions::from_mode(0o700))?;
        let mut variables = vec![
            ("SSH_ASKPASS".to_owned(), askpass.display().to_string()),
            ("SSH_ASKPASS_REQUIRE".to_owned(), "force".to_owned()),
        ];
        for (index, (prompt, totp)) in self.entries.iter().enumerate() {
            variables.push((format!("TOTP_PROMPT_{index}"), prompt.clone()));
            variables.push((format!("TOTP_CODE_{index}"), totp.generate(step * STEP).to_string()));
        }
        Ok(variables)
    }
}
