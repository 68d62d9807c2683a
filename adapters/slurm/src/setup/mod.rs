//! slurm.conf: what it has, what a configuration needs of it, and where the two differ.

mod declarations;
mod inspection;
mod lines;
mod syntax;

pub use self::declarations::{Declarations, NodeGroup};
pub(crate) use self::inspection::inspect;
pub use self::lines::{PROGRAMS, needed_lines};
pub use self::syntax::ConfError;
