//! The ways in which a job can ask for resources, on real Slurm.
