//! What dronekeeper and its adapters have in common: the [`BatchSystem`], [`Site`] and [`Executor`]
//! traits, and the types that their calls take and return.
//!
//! A read returns a `Snapshot` of the batch system, a `Listing` of a site, or a `ReadError`. An
//! action takes a batch of nodes or machines, and returns an `Outcome` for each. The crate also
//! holds what both sides need: ids, time, units, host lists, and the arithmetic of fitting jobs.
//!
//! Adapters report what they see and do what they are told. They never decide to launch, drain or
//! end anything.

mod batch;
mod catalogue;
mod config;
mod executor;
mod features;
mod fit;
mod gate;
mod generic;
pub mod hostlist;
mod identity;
mod inheritance;
mod intern;
mod job;
mod job_ids;
mod job_run;
mod long_list;
mod node;
mod outcome;
mod requirements;
mod room;
mod rules;
mod shape;
mod signal;
mod site;
mod spread;
mod text;
mod time;
mod units;
mod variables;

pub use batch::{
    BatchSystem, Declared, JobComment, JobLimit, Lease, NodeEnd, NodeSpec, Offer, Offers, Removal,
    Scope, Snapshot, Upkeep,
};
pub use catalogue::{Catalogue, LeftOut, Size};
pub use config::{Context, Invalid, NoKeys, Place, SiteConfig, Terms, normalise_text, read_text};
pub use executor::{Command, Effect, ExecError, Executor, Output, Reader};
pub use features::Constraint;
pub use fit::Shortfall;
pub use gate::{GateEdit, GateStatus};
pub use generic::{Generic, GenericNeed, Resource};
pub use identity::{DroneId, Mark, Name, Names, is_address, is_plain_name};
pub use inheritance::Inheritance;
pub use intern::intern;
pub use job::{Blocked, Forecast, JobGroup, JobOwner};
pub use job_ids::JobIds;
pub use job_run::{JobEnd, JobRun};
pub use long_list::long_list;
pub use node::{
    Completing, Drainer, Extras, Node, NodePart, NodeStatus, Power, Specialised, Usage,
};
pub use outcome::{Outcome, ReadError, Refusal, RefusalKind};
pub use requirements::{Finding, NodeKind, Requirements, Severity, claims};
pub use room::{Layout, Room};
pub use rules::{Allowance, Allowances, Measure, Reservation, Rules};
pub use shape::{CpuUnit, Cpus, Gpus, JobShape, Need};
pub use signal::Signal;
pub use site::{Hardware, Launch, Listing, Machine, MachineRef, MachineState, Site, SiteLimits};
pub use spread::Spread;
pub use text::{digest, excerpt, printable};
pub use time::{Time, back_off};
pub use units::{Memory, duration};
pub use variables::{Secret, Variables, is_variable};
