//! slurm.conf, for the commands that set a cluster up. It owns no state, and changes nothing.
//!
//! | File | Takes | Returns | For |
//! |---|---|---|---|
//! | `declarations`, `syntax` | A slurm.conf | Its nodes, partitions and settings | `dronekeeper init`, and all below |
//! | `lines`, `partition_lines` | The manager's `Requirements` | The lines that slurm.conf needs | `dronekeeper slurm conf` |
//! | `inspection`, `joining`, `gate`, `live_file` | The same, and a running cluster | Where the two differ | `dronekeeper check --connect` |

mod declarations;
mod gate;
mod inspection;
mod joining;
mod lines;
mod live_file;
mod partition_lines;
mod syntax;

pub use self::declarations::{Declarations, NodeGroup, free_name};
pub(crate) use self::inspection::inspect;
pub use self::lines::{NeededLines, PROGRAMS, needed_lines};
pub use self::syntax::ConfError;
