//! Sorts EC2's errors by what must be done about them.

use std::error::Error;

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use dronekeeper_api::{Outcome, RefusalKind, excerpt};

/// A failed call.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    /// `None` if the call may have taken effect.
    refusal: Option<RefusalKind>,
    code: String,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn refused(kind: RefusalKind, message: String) -> Self {
        Self { refusal: Some(kind), code: String::new(), message }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::refused(RefusalKind::Invalid, message)
    }

    /// A call that may have taken effect.
    pub(crate) fn unknown(message: String) -> Self {
        Self { refusal: None, code: String::new(), message }
    }

    pub(crate) fn unanswered(call: &str) -> Self {
        Self::unknown(format!("{call}: no answer in time"))
    }

    /// Turns a failed look-up into a refusal: the launch that needed it was certainly not made.
    pub(crate) fn before_launch(self) -> Self {
        Self { refusal: self.refusal.or(Some(RefusalKind::Invalid)), ..self }
    }

    /// Converts an error and puts the call's name before its message, which is also the name of the
    /// right that the call takes.
    pub(crate) fn of<E: Into<Self>>(call: &str) -> impl Fn(E) -> Self {
        move |error| {
            let failure: Self = error.into();
            Self { message: format!("{call}: {}", failure.message), ..failure }
        }
    }

    pub(crate) fn is_shortage(&self) -> bool {
        self.refusal == Some(RefusalKind::NoCapacity)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.code == "UnauthorizedOperation"
    }

    pub(crate) fn is_no_such_entity(&self) -> bool {
        self.code == "NoSuchEntity"
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.refusal == Some(RefusalKind::Throttled)
    }

    /// Whether EC2 has refused the call, and would refuse it again.
    pub(crate) fn is_lasting(&self) -> bool {
        self.refusal.is_some() && !self.is_throttled()
    }

    pub(crate) fn outcome<T>(&self) -> Outcome<T> {
        match self.refusal {
            Some(kind) => Outcome::refused(kind, &self.message),
            None => Outcome::Unknown(self.message.clone()),
        }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.code == "DryRunOperation"
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.code == "InvalidInstanceID.NotFound"
    }

    /// Whether a single instance of a batch may have caused this failure, so that splitting the
    /// batch can help.
    ///
    /// That holds for any refusal except throttling and bad credentials. `UnauthorizedOperation`
    /// counts too: under an IAM policy that goes by tags, even an instance that no longer exists
    /// gives that error.
    pub(crate) fn may_blame_one_instance(&self) -> bool {
        match self.refusal {
            Some(RefusalKind::NotAuthorised) => self.code == "UnauthorizedOperation",
            _ => self.is_lasting(),
        }
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E, HttpResponse>> for Failure {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let code = error.code().unwrap_or_default().to_owned();
        let refusal = match &error {
            SdkError::ServiceError(reply) => classify(&code, reply.raw().status().as_u16()),
            SdkError::ConstructionFailure(_) => Some(RefusalKind::Invalid),
            _ => None,
        };
        // Avoid the SDK's own full report, which holds the raw request and reply.
        let message = match error.message() {
            Some(message) => format!("{code}: {message}"),
            None => {
                let causes = std::iter::successors(Some(&error as &dyn Error), |&e| e.source());
                causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
            }
        };
        Self { refusal, code, message: excerpt(&message) }
    }
}

fn classify(code: &str, status: u16) -> Option<RefusalKind> {
    Some(match code {
        "RequestLimitExceeded"
        | "RequestResourceCountExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "EC2ThrottledException" => RefusalKind::Throttled,
        "InsufficientInstanceCapacity"
        | "InsufficientHostCapacity"
        | "InsufficientReservedInstanceCapacity"
        | "InsufficientCapacity"
        | "InsufficientVolumeCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "InsufficientAddressCapacity"
        | "InsufficientCapacityOnHost"
        | "VolumeTypeNotAvailableInZone"
        | "InvalidPlacementGroup.InUse"
        | "ReservationCapacityExceeded"
        | "MaxSpotInstanceCountExceeded"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "Unsupported" => RefusalKind::NoCapacity,
        // These limits are on the request itself, so waiting does not help.
        "TagLimitExceeded" | "FilterLimitExceeded" => RefusalKind::Invalid,
        _ if code.starts_with("SecurityGroupsPer") => RefusalKind::Invalid,
        _ if code.ends_with("LimitExceeded") => RefusalKind::OverQuota,
        _ if code.starts_with("AuthFailure") || code.starts_with("AccessDenied") => {
            RefusalKind::NotAuthorised
        }
        "UnauthorizedOperation"
        | "Blocked"
        | "OptInRequired"
        | "PendingVerification"
        | "InvalidClientTokenId"
        | "SignatureDoesNotMatch"
        | "ExpiredToken"
        | "RequestExpired" => RefusalKind::NotAuthorised,
        // An earlier call with this client token did launch something, so this is no refusal.
        _ if code.starts_with("Idempotent") => return None,
        // A reply without an error code may come from a proxy, and so is no proof that EC2 refused.
        _ if (400..500).contains(&status) && !code.is_empty() => RefusalKind::Invalid,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_certain_no_is_a_refusal() {
        let cases = [
            ("InsufficientInstanceCapacity", 500, Some(RefusalKind::NoCapacity)),
            ("RequestLimitExceeded", 503, Some(RefusalKind::Throttled)),
            ("VcpuLimitExceeded", 400, Some(RefusalKind::OverQuota)),
            ("UnauthorizedOperation", 403, Some(RefusalKind::NotAuthorised)),
            (
                "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
                400,
                Some(RefusalKind::NotAuthorised),
            ),
            ("VolumeTypeNotAvailableInZone", 400, Some(RefusalKind::NoCapacity)),
            ("TagLimitExceeded", 400, Some(RefusalKind::Invalid)),
            ("InvalidAMIID.NotFound", 400, Some(RefusalKind::Invalid)),
            ("IdempotentParameterMismatch", 400, None),
            ("InternalError", 500, None),
            ("", 408, None),
        ];
        for (code, status, kind) in cases {
            assert_eq!(classify(code, status), kind, "{code}");
        }
    }
}
