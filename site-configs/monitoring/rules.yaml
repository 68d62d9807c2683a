# Prometheus alert rules. They take each `job` for one pool, with any number of managers.
groups:
  - name: dronekeeper
    rules:
      - alert: DronekeeperNotActing
        expr: max by (job) (dronekeeper_leading) == 0 or (max by (job) (max_over_time(dronekeeper_leading[1d])) unless max by (job) (dronekeeper_leading))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No manager acts. The drones run on, and go on costing.
      - alert: DronekeeperRemovalFrozen
        expr: dronekeeper_alarms{kind="frozen"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Many nodes vanished at once. Mend the batch system, or confirm with `dronekeeper unpause`.
      - alert: DronekeeperSourceStale
        expr: dronekeeper_source_age_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: "No good read for {{ $value | humanizeDuration }}: {{ $labels.source }} {{ $labels.site }}"
      - alert: DronekeeperMachineMayLeak
        expr: dronekeeper_alarms{kind=~"action|ambiguous|completing|orphaned|slow|twins|unlisted|unproven"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A drone is stuck ({{ $labels.kind }}). `dronekeeper status` names it.
      - alert: DronekeeperRegistryInTrouble
        expr: dronekeeper_alarms{kind=~"registry_full|registry_loss"} > 0
        labels: {severity: critical}
        annotations:
          summary: The registry's disk is full, or it has lost data ({{ $labels.kind }}).
      - alert: DronekeeperBatchSystemNotInOrder
        expr: dronekeeper_alarms{kind=~"batch_system|upkeep"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The batch system lacks something that keeps jobs safe ({{ $labels.kind }}). `dronekeeper status` says what.
      - alert: DronekeeperMachineTypeFailing
        expr: dronekeeper_breaker_open == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.machine_type }} keeps failing, so only probes are launched."
      - alert: DronekeeperJobsUnserved
        expr: dronekeeper_waiting_jobs{reason=~"backed_off|no_fit"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No drone will come for {{ $value }} jobs. `dronekeeper plan` says why.
      - alert: DronekeeperBudgetNearlySpent
        expr: dronekeeper_monthly_cost >= 0.8 * dronekeeper_monthly_budget
        labels: {severity: warning}
        annotations:
          summary: 80% of the month's budget is spent.
      - alert: DronekeeperBudgetWillNotLast
        expr: dronekeeper_monthly_forecast > dronekeeper_monthly_budget
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: At its rate so far the month would cost more than its budget, so jobs will come to wait.
      - alert: DronekeeperBudgetMayNotHold
        expr: dronekeeper_alarms{kind=~"budget_overrun|gate|spending_unknown"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A budget or the gate may not hold ({{ $labels.kind }}). `dronekeeper status` says why.
      - alert: DronekeeperAccountBudgetNearlySpent
        expr: dronekeeper_alarms{kind="account_budget"} > 0
        labels: {severity: info}
        annotations:
          summary: An account has spent 80% of its budget, or all. `dronekeeper status` names it.
      - alert: DronekeeperReloadFailed
        expr: dronekeeper_alarms{kind="reload"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The configuration was not reloaded, and a restart may fail on it.
      - alert: DronekeeperStillPaused
        expr: dronekeeper_paused == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Launches at {{ $labels.site }} have been paused for a day.
