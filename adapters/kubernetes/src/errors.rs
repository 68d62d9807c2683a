//! Sorts the API server's errors by what must be done about them.

use std::error::Error;

use dronekeeper_api::{Outcome, ReadError, RefusalKind, excerpt};

/// A failed call.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    /// `None` if the call may have taken effect.
    refusal: Option<RefusalKind>,
    status: u16,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn refused(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { refusal: Some(kind), status: 0, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::refused(RefusalKind::Invalid, message)
    }

    pub(crate) fn unknown(message: impl Into<String>) -> Self {
        Self { refusal: None, status: 0, message: message.into() }
    }

    /// Turns a failed read into a refusal: the change that needed it was certainly not made.
    pub(crate) fn before_the_change(self) -> Self {
        Self { refusal: self.refusal.or(Some(RefusalKind::Invalid)), ..self }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.refusal.is_some()
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.status == 404
    }

    /// The object exists already, or is not the one that a precondition names.
    pub(crate) fn is_conflict(&self) -> bool {
        self.status == 409
    }

    pub(crate) fn outcome<T>(&self) -> Outcome<T> {
        match self.refusal {
            Some(kind) => Outcome::refused(kind, &self.message),
            None => Outcome::Unknown(self.message.clone()),
        }
    }
}

impl From<Failure> for ReadError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.message)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(reply) => Self {
                refusal: classify(reply.code, &reply.message),
                status: reply.code,
                message: excerpt(&format!("{} (HTTP {})", reply.message.trim(), reply.code)),
            },
            // Leave out the error's own message, which may quote what a credential plug-in printed.
            kube::Error::Auth(_) => Self::refused(
                RefusalKind::NotAuthorised,
                "the credentials for Kubernetes could not be loaded",
            ),
            other => {
                let causes =
                    std::iter::successors(Some(&other as &dyn Error), |&error| error.source());
                Self::unknown(excerpt(
                    &causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
                ))
            }
        }
    }
}

fn classify(status: u16, message: &str) -> Option<RefusalKind> {
    Some(match status {
        403 if message.contains("exceeded quota") => RefusalKind::OverQuota,
        401 => RefusalKind::NotAuthorised,
        403 if message.contains("cannot ") && message.contains("User ") => {
            RefusalKind::NotAuthorised
        }
        // A conflict (409) means that another client changed the object, or a quota's count, before
        // us. As after 429, a later try may succeed.
        409 | 429 => RefusalKind::Throttled,
        408 => return None,
        400..500 => RefusalKind::Invalid,
        _ => return None,
    })
}
