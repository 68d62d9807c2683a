//! What the sites whose drones are virtual machines have in common.
//!
//! A [`Provider`] speaks to a cloud that makes one machine at a time, and says only later whether
//! it had room for it. [`Cloud`] makes a site of it.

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
    /// The most user data that it takes, in bytes before base64.
    const MAX_USER_DATA: usize;
    /// What a boot script's template has for `metadata_server`, unless the operator gives it.
    const METADATA_SERVER: Option<&str> = None;

    /// The account's machines, each once: all of them, or an error.
    async fn machines(&self) -> Result<Vec<Vm>, ReadError>;

    /// Asks for a machine that bears the order's `owner` and `label` from its first moment.
    async fn create(&self, order: &Order<'_>) -> Outcome<Receipt>;

    /// Finds out, without changing anything, whether an order with these options would be refused
    /// for a lack of rights.
    async fn check(&self, _options: &Options) -> Result<(), ReadError> {
        Ok(())
    }

    /// How far the cloud has come with finding room for it.
    async fn placement(&self, receipt: &Receipt) -> Result<Placement, ReadError>;

    /// Ends a machine. One that does not exist counts as done.
    async fn delete(&self, id: &str) -> Outcome;
}

/// One machine to be made.
#[derive(Debug)]
pub struct Order<'a> {
    /// Its name, which is its drone's id.
    pub name: &'a str,
    /// Whose it is, and of which machine type.
    pub owner: String,
    /// Its drone, and any slot.
    pub label: String,
    /// The operator's own parameters.
    pub options: &'a Options,
    /// In base64.
    pub user_data: Option<String>,
}

/// What the cloud gave for an order.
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
    /// The cloud is still looking.
    Pending,
    /// The machine has a host.
    Placed,
    /// It never started, for this reason, and its remains must be deleted.
    Failed(Outcome),
}

/// A machine in the account.
#[derive(Debug)]
pub struct Vm {
    /// The cloud's id for it, which is never used again.
    pub id: Name,
    /// Where one of ours has [`Order::owner`].
    pub owner: String,
    /// Where one of ours has [`Order::label`]. Any other gives its name.
    pub label: String,
    /// Its state.
    pub state: MachineState,
    /// Its addresses, each after its network's name, the best first.
    pub addresses: Vec<(String, Name)>,
    /// Its state in the cloud's words.
    pub note: Name,
}
