//! The planner against real Slurm, on made-up requests and machine types.
