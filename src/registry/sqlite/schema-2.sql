-- The jobs that have run on living drones, and have not been billed to their ends. `record` is JSON.
CREATE TABLE runs (
    drone   TEXT NOT NULL,
    started INTEGER NOT NULL,
    job     TEXT NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (drone, started, job)
) STRICT, WITHOUT ROWID;

-- Which job ran on which drone, and its part of that drone's cost. `day` is the first instant of the
-- day that a row lies in. A machine type or an account that is not known is empty.
CREATE TABLE charges (
    day             INTEGER NOT NULL,
    drone           TEXT NOT NULL,
    site            TEXT NOT NULL,
    machine_type    TEXT NOT NULL,
    job             TEXT NOT NULL,
    user_name       TEXT NOT NULL,
    account         TEXT NOT NULL,
    started         INTEGER NOT NULL,
    ended           INTEGER NOT NULL,
    used_core_hours REAL NOT NULL,
    core_hours      REAL NOT NULL,
    gpu_hours       REAL NOT NULL,
    cost            REAL NOT NULL
) STRICT;
CREATE INDEX charges_by_day ON charges (day);

-- The sums of `charges`, which a year's bill is read from. `per` is `account` or `user`; or `none`,
-- with an empty `name`, for the costs that no job has caused.
CREATE TABLE daily_costs (
    per             TEXT NOT NULL,
    day             INTEGER NOT NULL,
    name            TEXT NOT NULL,
    site            TEXT NOT NULL,
    machine_type    TEXT NOT NULL,
    used_core_hours REAL NOT NULL,
    core_hours      REAL NOT NULL,
    gpu_hours       REAL NOT NULL,
    cost            REAL NOT NULL,
    PRIMARY KEY (per, day, name, site, machine_type)
) STRICT, WITHOUT ROWID;
