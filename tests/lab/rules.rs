//! Partitions, reservations, licences and limits, on real Slurm.
