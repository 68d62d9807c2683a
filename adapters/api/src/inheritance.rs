//! Inherited machines: another program, such as TARDIS, started them, so they bear no mark. A site
//! recognises them by the ids that the registry holds.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{Machine, MachineRef, MachineState, Name};

/// A site's inherited machines. [`Site::recall`](crate::Site::recall) fills it.
#[derive(Debug, Default)]
pub struct Inheritance(Mutex<BTreeMap<Key, MachineRef>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    RemoteId(Name),
    /// For a machine whose remote id is unknown, because the other program was stopped before it
    /// had learnt that id.
    DroneId(Name),
}

impl Inheritance {
    /// Remembers those of `machines` that are inherited, in place of any remembered before.
    pub fn recall(&self, machines: &[MachineRef]) {
        let key = |machine: &MachineRef| match &machine.remote_id {
            Some(id) => Key::RemoteId(id.clone()),
            None => Key::DroneId(machine.drone.as_name().clone()),
        };
        let inherited = machines.iter().filter(|machine| machine.is_inherited);
        *self.0.lock() = inherited.map(|machine| (key(machine), machine.clone())).collect();
    }

    /// The inherited machine that has this remote id, if there is one.
    pub fn machine(&self, remote_id: &str, state: MachineState) -> Option<Machine> {
        self.find(&Key::RemoteId(remote_id.into()), state)
    }

    /// The inherited machine whose drone's id is `name`. Only machines whose remote id is not known
    /// yet are found in this way.
    pub fn named(&self, name: &str, state: MachineState) -> Option<Machine> {
        self.find(&Key::DroneId(name.into()), state)
    }

    fn find(&self, key: &Key, state: MachineState) -> Option<Machine> {
        self.0.lock().get(key).map(|known| Machine {
            remote_id: known.remote_id.clone(),
            machine_type: known.machine_type.clone(),
            ..Machine::new(known.drone.clone(), state)
        })
    }

    /// Whether the site has no inherited machines, so that a listing can go by the mark alone.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
