//! Signed tokens in cookies. As in TARDIS, the signing key lasts as long as the process, so a
//! restart logs everyone out.

use std::sync::LazyLock;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use dronekeeper_api::Name;
use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, Detail, Rest};
use crate::web::random_bytes;

static KEY: LazyLock<Option<[u8; 32]>> = LazyLock::new(random_bytes);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Access,
    Refresh,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    pub(super) sub: Name,
    pub(super) scopes: Vec<Name>,
    #[serde(rename = "type")]
    kind: Kind,
    exp: i64,
}

fn key() -> Answer<&'static [u8; 32]> {
    KEY.as_ref()
        .ok_or_else(|| Detail(StatusCode::INTERNAL_SERVER_ERROR, "There is no randomness".into()))
}

impl Kind {
    fn word(self) -> &'static str {
        if self == Self::Access { "access" } else { "refresh" }
    }

    fn seconds(self) -> i64 {
        if self == Self::Access { 15 * 60 } else { 30 * 86_400 }
    }

    fn cookie(self, value: &str, more: &str) -> (HeaderName, String) {
        (
            header::SET_COOKIE,
            format!(
                "{}_token_cookie={value}; HttpOnly; Path=/; SameSite=strict{more}",
                self.word()
            ),
        )
    }

    pub(super) fn grant(
        self,
        user: &Name,
        scopes: &[Name],
        seconds: Option<i64>,
    ) -> Answer<(HeaderName, String)> {
        let life = seconds
            .filter(|seconds| *seconds != 0)
            .unwrap_or(self.seconds())
            .min(Self::Refresh.seconds());
        let claims = Claims {
            sub: user.clone(),
            scopes: scopes.to_vec(),
            kind: self,
            exp: Timestamp::now().as_second().saturating_add(life).max(0),
        };
        let token = EncodingKey::from_secret(key()?)
            .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key));
        Ok(self.cookie(
            &token.map_err(|error| {
                Detail(StatusCode::INTERNAL_SERVER_ERROR, error.to_string().into())
            })?,
            "",
        ))
    }

    pub(super) fn revoke(self) -> (HeaderName, String) {
        self.cookie("\"\"", "; Max-Age=0")
    }
}

impl Rest {
    /// Verifies the cookie, and returns its claims. They are checked against the users as they are
    /// now, since a reload may have removed the user or some of their scopes.
    pub(super) fn claims(&self, headers: &HeaderMap, kind: Kind) -> Answer<Claims> {
        let refused = |status, words: &str| Detail(status, words.into());
        let name = format!("{}_token_cookie", kind.word());
        let cookies =
            headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
        let token = cookies
            .flat_map(|all| all.split(';'))
            .find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='));
        let token = token
            .ok_or_else(|| refused(StatusCode::UNAUTHORIZED, &format!("Missing cookie {name}")))?;
        let validation = Validation { leeway: 0, ..Validation::default() };
        let decoded = DecodingKey::from_secret(key()?)
            .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation));
        let mut claims = decoded.map(|token| token.claims).map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => {
                refused(StatusCode::UNAUTHORIZED, "Signature has expired")
            }
            ErrorKind::InvalidSignature => {
                refused(StatusCode::UNAUTHORIZED, "Signature verification failed")
            }
            _ => refused(StatusCode::UNPROCESSABLE_ENTITY, "Not enough segments"),
        })?;
        if claims.kind != kind {
            return Err(refused(
                StatusCode::UNPROCESSABLE_ENTITY,
                &format!("Only {} tokens are allowed", kind.word()),
            ));
        }
        let user = self.users().into_iter().find(|user| user.name == claims.sub);
        let user = user.ok_or_else(|| refused(StatusCode::UNAUTHORIZED, "The user is gone"))?;
        claims.scopes.retain(|scope| user.scopes.contains(scope));
        Ok(claims)
    }

    pub(super) fn allow(&self, headers: &HeaderMap, scope: &str) -> Answer<Claims> {
        let claims = self.claims(headers, Kind::Access)?;
        require(scope, &claims.scopes).map(|()| claims)
    }
}

pub(super) fn require(scope: &str, allowed: &[Name]) -> Answer<()> {
    let refusal =
        || json!({"msg": "Not enough permissions", "failedAt": scope, "allowedScopes": allowed});
    allowed
        .iter()
        .find(|it| *it == scope)
        .map(drop)
        .ok_or_else(|| Detail(StatusCode::FORBIDDEN, refusal()))
}
