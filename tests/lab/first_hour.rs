//! Setting up beside production partitions, on real Slurm.
