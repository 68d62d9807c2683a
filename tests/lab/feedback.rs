//! What the planner learns from jobs that do not start and drones that get no job.
