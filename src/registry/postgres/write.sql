-- One statement, not a transaction of several: a leader that froze in between would hold the
-- lease's row, and nobody could take over. Each part does nothing unless the lease is ours.
WITH ours AS (
    UPDATE dronekeeper.lease SET expires = expires
    WHERE epoch = $1 AND expires > clock_timestamp()
    RETURNING 1
), archived AS (
    INSERT INTO dronekeeper.history
    SELECT id, site, machine_type, created, $2, record
    FROM ours, unnest($3::text[], $4::text[], $5::text[], $6::bigint[], $7::text[])
        AS ended (id, site, machine_type, created, record)
), forgotten AS (
    DELETE FROM dronekeeper.drones USING ours
    WHERE id IN (SELECT unnest($3) EXCEPT SELECT unnest($8::text[]))
), changed AS (
    INSERT INTO dronekeeper.drones
    SELECT drone.* FROM ours, unnest($8, $9::text[], $10::text[], $11::text[], $12::text[]) AS drone
    ON CONFLICT (id) DO UPDATE
    SET machine_type = excluded.machine_type, state = excluded.state, record = excluded.record
), steps AS (
    INSERT INTO dronekeeper.transitions (drone, at, state, reason)
    SELECT drone, $2, state, reason
    FROM ours, unnest($13::text[], $14::text[], $15::text[]) WITH ORDINALITY
        AS step (drone, state, reason, place)
    ORDER BY place
), facts AS (
    INSERT INTO dronekeeper.facts
    SELECT fact.* FROM ours, unnest($16::text[], $17::text[]) AS fact
    ON CONFLICT (name) DO UPDATE SET value = excluded.value
), taken AS (
    UPDATE dronekeeper.orders SET taken = $2 FROM ours WHERE number = ANY ($18)
), old_steps AS (
    DELETE FROM dronekeeper.transitions USING ours
    WHERE at < $19 AND drone IN (SELECT id FROM dronekeeper.history WHERE ended < $19)
), old_drones AS (
    DELETE FROM dronekeeper.history USING ours WHERE ended < $19
), old_orders AS (
    DELETE FROM dronekeeper.orders USING ours WHERE taken < $19
), run_changes AS (
    SELECT run.* FROM ours, json_populate_recordset(NULL::dronekeeper.runs, $20::text::json) AS run
), billed_runs AS (
    DELETE FROM dronekeeper.runs USING run_changes AS run
    WHERE run.record IS NULL AND (runs.drone, runs.started, runs.job) = (run.drone, run.started, run.job)
), noted_runs AS (
    INSERT INTO dronekeeper.runs SELECT * FROM run_changes WHERE record IS NOT NULL
    ON CONFLICT (drone, started, job) DO UPDATE SET record = excluded.record
), charged AS (
    INSERT INTO dronekeeper.charges
    SELECT charge.* FROM ours, json_populate_recordset(NULL::dronekeeper.charges, $21::text::json) AS charge
), summed AS (
    INSERT INTO dronekeeper.daily_costs AS sums
    SELECT added.* FROM ours, json_populate_recordset(NULL::dronekeeper.daily_costs, $22::text::json) AS added
    ON CONFLICT (per, day, name, site, machine_type) DO UPDATE
    SET used_core_hours = sums.used_core_hours + excluded.used_core_hours,
        core_hours = sums.core_hours + excluded.core_hours,
        gpu_hours = sums.gpu_hours + excluded.gpu_hours,
        cost = sums.cost + excluded.cost
), old_charges AS (
    DELETE FROM dronekeeper.charges USING ours WHERE day < $19
), old_sums AS (
    DELETE FROM dronekeeper.daily_costs USING ours WHERE per IN ('account', 'user', 'none') AND day < $19
)
SELECT 1 FROM ours
