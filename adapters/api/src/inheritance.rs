//! Machines that another program started, and that so bear no mark.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Machine, MachineRef, MachineState, Name};

/// A site's inherited machines, by their remote ids. [`Site::recall`](crate::Site::recall) fills it.
#[derive(Debug, Default)]
pub struct Inheritance(Mutex<BTreeMap<Name, MachineRef>>);

impl Inheritance {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, MachineRef>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps those of `machines` that are inherited.
    pub fn recall(&self, machines: &[MachineRef]) {
        let inherited = machines.iter().filter(|machine| machine.is_inherited);
        *self.lock() =
            inherited.filter_map(|it| Some((it.remote_id.clone()?, it.clone()))).collect();
    }

    /// The machine with this remote id, if it is one of them.
    pub fn machine(&self, remote_id: &str, state: MachineState) -> Option<Machine> {
        self.lock().get(remote_id).map(|known| Machine {
            remote_id: known.remote_id.clone(),
            machine_type: known.machine_type.clone(),
            ..Machine::new(known.drone.clone(), state)
        })
    }

    /// Whether there are none, so that a listing can go by the mark alone.
    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }
}
