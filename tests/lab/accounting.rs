//! A real slurmdbd, on MariaDB.
