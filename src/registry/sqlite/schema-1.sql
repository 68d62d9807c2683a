-- The living drones. `record` is the whole drone as JSON; the other columns repeat it for queries.
CREATE TABLE drones (
    id           TEXT PRIMARY KEY,
    site         TEXT NOT NULL,
    machine_type TEXT,
    state        TEXT NOT NULL,
    record       TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The ended drones. Times are milliseconds since the Unix epoch.
CREATE TABLE history (
    id           TEXT NOT NULL,
    site         TEXT NOT NULL,
    machine_type TEXT,
    created      INTEGER NOT NULL,
    ended        INTEGER NOT NULL,
    record       TEXT NOT NULL
) STRICT;
CREATE INDEX history_by_end ON history (ended, id);

-- Every change of state, in order. The last state of a drone is `ended`. Sinks keep their
-- places by `number`, so none is used twice.
CREATE TABLE transitions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    drone  TEXT NOT NULL,
    at     INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL
) STRICT;
CREATE INDEX transitions_by_drone ON transitions (drone);

-- Operators' orders, as JSON. `taken` is when the manager acted on one.
CREATE TABLE orders (
    number INTEGER PRIMARY KEY,
    given  INTEGER NOT NULL,
    giver  TEXT NOT NULL,
    body   TEXT NOT NULL,
    taken  INTEGER
) STRICT;
CREATE INDEX open_orders ON orders (number) WHERE taken IS NULL;

-- Single JSON values: `mark`, `memory`, `report` and `sinks`.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;
