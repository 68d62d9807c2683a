//! Changes to nodes, where the server's version has them.

use dronekeeper_api::{Name, Outcome, RefusalKind};
use reqwest::Method;
use serde_json::{Value, json};

use super::Rest;
use super::call::Failure;
use crate::edit::{Edit, NO_SUCH_NODE, NO_SUCH_TRANSITION, Trouble, met};

const FIRST_TO_CHANGE: u32 = 39;
const FIRST_TO_CREATE: u32 = 44;
/// It goes by release: this one has it in every version.
const FIRST_WITH_LISTS: (u32, u32) = (24, 11);

impl Rest {
    /// `None` if slurmrestd cannot make this change. A refusal means that nothing was changed.
    pub(crate) async fn edit(&self, edit: &Edit<'_>) -> Option<Outcome> {
        let server = match self.server().await {
            Ok(server) => server,
            Err(failure) => {
                return Some(Outcome::refused(RefusalKind::Invalid, &failure.to_string()));
            }
        };
        let post = |route: String, body: Value| (Method::POST, route, Some(body));
        let has_lists = server.release() >= Some(FIRST_WITH_LISTS);
        let update =
            |nodes: &[&Name], body: &dyn Fn(std::ops::Range<usize>) -> Value| match has_lists {
                true => {
                    let mut body = body(0..nodes.len());
                    body["name"] = json!(nodes);
                    vec![post("nodes/".to_owned(), body)]
                }
                false => (nodes.iter().enumerate())
                    .map(|(index, node)| post(format!("node/{node}"), body(index..index + 1)))
                    .collect(),
            };
        let requests = match edit {
            _ if server.version < FIRST_TO_CHANGE => return None,
            Edit::State { nodes, state, reason: Some(reason) } => {
                update(nodes, &|_| json!({"state": [state], "reason": reason}))
            }
            Edit::State { nodes, state, reason: None } => {
                update(nodes, &|_| json!({"state": [state]}))
            }
            Edit::Addresses { nodes, addresses } => {
                update(nodes, &|some| json!({"address": addresses.get(some)}))
            }
            Edit::Comment { nodes, comment } => update(nodes, &|_| json!({"comment": comment})),
            Edit::Create(_) if server.version < FIRST_TO_CREATE => return None,
            Edit::Create(keys) => {
                vec![post("new/node/".to_owned(), json!({"node_conf": keys.join(" ")}))]
            }
            // For a list, Slurm merges the errors' numbers into nonsense.
            Edit::Delete(nodes) => {
                nodes.iter().map(|node| (Method::DELETE, format!("node/{node}"), None)).collect()
            }
        };

        let mut trouble = Trouble::default();
        for (index, (method, route, body)) in requests.into_iter().enumerate() {
            let Err(failure) = self.send(method, server.version, &route, body).await else {
                continue;
            };
            let outcome = outcome_of(&failure, index == 0);
            if !met(&outcome, NO_SUCH_NODE) && !met(&outcome, NO_SUCH_TRANSITION) {
                self.tokens.distrust().await;
                return Some(outcome);
            }
            trouble.note(outcome);
        }
        Some(trouble.outcome())
    }
}

pub(super) fn outcome_of(failure: &Failure, is_first: bool) -> Outcome {
    let refusal = match failure {
        Failure::Answered(words) if words.contains("Invalid user id") => {
            Some(RefusalKind::NotAuthorised)
        }
        Failure::NotDelivered(_) | Failure::NotServed(_) => Some(RefusalKind::Invalid),
        Failure::Answered(_) | Failure::Lost(_) => None,
    };
    match refusal.filter(|_| is_first) {
        Some(kind) => Outcome::refused(kind, &failure.to_string()),
        None => Outcome::Unknown(failure.to_string()),
    }
}
