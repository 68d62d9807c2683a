-- The tables mean the same as those of the SQLite registry.
CREATE TABLE dronekeeper.runs (
    drone   text NOT NULL,
    started bigint NOT NULL,
    job     text NOT NULL,
    record  text NOT NULL,
    PRIMARY KEY (drone, started, job)
);

CREATE TABLE dronekeeper.charges (
    day             bigint NOT NULL,
    drone           text NOT NULL,
    site            text NOT NULL,
    machine_type    text NOT NULL,
    job             text NOT NULL,
    user_name       text NOT NULL,
    account         text NOT NULL,
    started         bigint NOT NULL,
    ended           bigint NOT NULL,
    used_core_hours double precision NOT NULL,
    core_hours      double precision NOT NULL,
    gpu_hours       double precision NOT NULL,
    cost            double precision NOT NULL
);
CREATE INDEX ON dronekeeper.charges (day);

CREATE TABLE dronekeeper.daily_costs (
    per             text NOT NULL,
    day             bigint NOT NULL,
    name            text NOT NULL,
    site            text NOT NULL,
    machine_type    text NOT NULL,
    used_core_hours double precision NOT NULL,
    core_hours      double precision NOT NULL,
    gpu_hours       double precision NOT NULL,
    cost            double precision NOT NULL,
    PRIMARY KEY (per, day, name, site, machine_type)
);
