//! What the sites whose drones are virtual machines have in common.
//!
//! A [`Provider`] speaks to a cloud that makes one machine at a time, and says only later whether
//! it had room for that machine. [`Cloud`] takes a provider and the machine types' keys, and
//! returns a `Site`. It recognises our machines, makes repeated launches safe, and deletes the
//! remains of a machine that found no room. The crate also owns the templates for boot scripts.

mod config;
mod site;
mod template;

use async_trait::async_trait;
use dronekeeper_api::{MachineState, Name, Outcome, ReadError};

pub use self::config::{MachineConfig, Options};
pub use self::site::Cloud;
pub use self::template::{Template, TemplateError};

/// A cloud's API.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The most user data that the cloud takes, in bytes before base64.
    const MAX_USER_DATA: usize;
    /// The default of the variable `metadata_server` in a boot script's template.
    const METADATA_SERVER: Option<&str> = None;

    /// Lists all of the account's machines, each once. Returns an error rather than a part of them.
    async fn machines(&self) -> Result<Vec<Vm>, ReadError>;

    /// Asks for a machine. The very call that makes it must set the order's `owner` and `label`.
    async fn create(&self, order: &Order<'_>) -> Outcome<Receipt>;

    /// Finds out, without changing anything, whether an order with these options would be refused
    /// for a lack of rights.
    async fn check(&self, _options: &Options) -> Result<(), ReadError> {
        Ok(())
    }

    /// Asks whether the cloud has found a host for the ordered machine yet.
    async fn placement(&self, receipt: &Receipt) -> Result<Placement, ReadError>;

    /// Ends a machine. A machine that does not exist counts as done.
    async fn delete(&self, id: &str) -> Outcome;
}

/// One machine to be made.
#[derive(Debug)]
pub struct Order<'a> {
    /// Its name, which is its drone's id.
    pub name: &'a str,
    /// The mark, the site and the machine type, as one word.
    pub owner: String,
    /// The drone's id, with its slot if it has one.
    pub label: String,
    /// The operator's own parameters.
    pub options: &'a Options,
    /// The user data, in base64.
    pub user_data: Option<String>,
}

/// The cloud's reply to an order that it has accepted.
#[derive(Debug, Clone)]
pub struct Receipt {
    /// The machine's id.
    pub id: Name,
    /// The id of the job that makes it, if the cloud has jobs.
    pub job: Option<Name>,
}

/// What has become of an order.
#[derive(Debug)]
pub enum Placement {
    /// The cloud is still looking for a host.
    Pending,
    /// The machine has a host.
    Placed,
    /// The machine never started, for this reason. Its remains must be deleted.
    Failed(Outcome),
}

/// A machine in the account.
#[derive(Debug)]
pub struct Vm {
    /// The cloud's id for it, which is never used again.
    pub id: Name,
    /// The field in which a machine of ours carries [`Order::owner`].
    pub owner: String,
    /// The [`Order::label`] of a machine of ours. For any other machine, its name.
    pub label: String,
    /// Its state.
    pub state: MachineState,
    /// Its addresses as pairs of network name and address, the preferred ones first.
    pub addresses: Vec<(String, Name)>,
    /// Its state in the cloud's words.
    pub note: Name,
}
