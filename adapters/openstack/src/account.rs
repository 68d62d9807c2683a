//! The account with which we log in, in the format of clouds.yaml.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Invalid, Secret, read_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One cloud of clouds.yaml.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    pub(crate) auth: Auth,
    pub(crate) region_name: Option<String>,
    pub(crate) interface: Option<String>,
    pub(crate) cacert: Option<PathBuf>,
    pub(crate) auth_type: Option<String>,
    pub(crate) verify: Option<bool>,
}

/// A password with its project, or an application credential.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Auth {
    pub(crate) auth_url: Option<String>,
    username: Option<String>,
    user_id: Option<String>,
    password: Option<Secret>,
    user_domain_name: Option<String>,
    user_domain_id: Option<String>,
    project_name: Option<String>,
    project_id: Option<String>,
    project_domain_name: Option<String>,
    project_domain_id: Option<String>,
    /// For both the user and the project.
    domain_name: Option<String>,
    domain_id: Option<String>,
    application_credential_id: Option<String>,
    application_credential_secret: Option<Secret>,
}

#[derive(Deserialize)]
struct CloudsFile {
    clouds: BTreeMap<String, Account>,
}

fn clouds_in(file: &Path) -> Result<BTreeMap<String, Account>, String> {
    // Report only the line's number. The parser's own message could quote a password.
    let misread = |error: serde_saphyr::Error| match error.location() {
        Some(at) => format!("line {} is not as a clouds.yaml has it", at.line()),
        None => "is no clouds.yaml".to_owned(),
    };
    let parsed =
        read_text(file, 1 << 20).and_then(|text| serde_saphyr::from_str(&text).map_err(misread));
    parsed.map(|CloudsFile { clouds }| clouds).map_err(|why| format!("{}: {why}", file.display()))
}

impl Account {
    /// Reads `cloud` from `file`, and adds the secrets from a secure.yaml beside that file.
    pub(crate) fn load(file: &Path, cloud: &str) -> Result<Self, String> {
        let mut clouds = clouds_in(file)?;
        let names = clouds.keys().cloned().collect::<Vec<_>>().join(", ");
        let mut account =
            clouds.remove(cloud).ok_or_else(|| format!("{} has only {names}", file.display()))?;
        let secure = Some(file.with_file_name("secure.yaml")).filter(|file| file.exists());
        if let Some(Self { auth, .. }) =
            secure.map(|file| clouds_in(&file)).transpose()?.and_then(|mut all| all.remove(cloud))
        {
            let own = &mut account.auth;
            own.password = auth.password.or(own.password.take());
            own.application_credential_secret =
                auth.application_credential_secret.or(own.application_credential_secret.take());
        }
        account.cacert = account.cacert.map(|path| file.parent().unwrap_or(file).join(path));
        match account.auth_type.as_deref() {
            _ if account.verify == Some(false) => {
                Err("it has `verify: false`, but TLS is always verified; give it a `cacert`"
                    .to_owned())
            }
            None | Some("password" | "v3password" | "v3applicationcredential") => Ok(account),
            Some(other) => Err(format!(
                "its auth_type {other} is not supported; use an application credential"
            )),
        }
    }
}

impl Auth {
    pub(crate) fn whereabouts(&self) -> String {
        let parts = [&self.auth_url, &self.project_id, &self.project_name];
        parts.into_iter().flatten().cloned().collect::<Vec<_>>().join(" ")
    }

    /// How a token request names a user or a project: by its id, or by its name and its domain.
    fn named(&self, [id, name, domain_id, domain_name]: [&Option<String>; 4]) -> Option<Value> {
        let domains = [
            ("id", domain_id),
            ("name", domain_name),
            ("id", &self.domain_id),
            ("name", &self.domain_name),
        ];
        let domain =
            domains.into_iter().find_map(|(key, value)| Some(json!({key: value.as_ref()?})));
        let by_name =
            |name| json!({"name": name, "domain": domain.unwrap_or(json!({"id": "default"}))});
        id.as_ref().map(|id| json!({"id": id})).or(name.as_ref().map(by_name))
    }

    pub(crate) fn secret(&self) -> &str {
        self.application_credential_secret
            .as_ref()
            .or(self.password.as_ref())
            .map_or("", Secret::expose)
    }

    /// The body of a request for a token.
    pub(crate) fn request(&self) -> Result<Value, Invalid> {
        Invalid::unless(self.auth_url.is_some(), "auth_url", "is required")?;
        let secret = self.secret();
        if let Some(id) = &self.application_credential_id {
            Invalid::unless(
                self.application_credential_secret.is_some(),
                "application_credential_secret",
                "is required",
            )?;
            // Send no scope. An application credential is bound to its project, and Keystone
            // refuses a scope with it.
            let method = "application_credential";
            return Ok(
                json!({"auth": {"identity": {"methods": [method], method: {"id": id, "secret": secret}}}}),
            );
        }
        let user = self.named([
            &self.user_id,
            &self.username,
            &self.user_domain_id,
            &self.user_domain_name,
        ]);
        let mut user = user.ok_or_else(|| {
            Invalid::new("username", "is required, or else application_credential_id")
        })?;
        user["password"] = self
            .password
            .as_ref()
            .ok_or_else(|| Invalid::new("password", "is required"))?
            .expose()
            .into();
        let project = self.named([
            &self.project_id,
            &self.project_name,
            &self.project_domain_id,
            &self.project_domain_name,
        ]);
        let project = project
            .ok_or_else(|| Invalid::new("project_name", "is required, or else project_id"))?;
        Ok(
            json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}}),
        )
    }
}
