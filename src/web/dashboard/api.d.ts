// The parts of /openapi.json that the page uses.

export type Group = {
  site: string;
  state: string;
  count: number;
  cores: number;
  cost_per_hour: number;
  unpriced: number;
};
export type Pause = { site: string | null; by: string; since: string; winding_down: boolean };
export type Alarm = { kind: string; subject: string; message: string };
export type RaisedAlarm = Alarm & { raised: string; cleared: string | null };
export type Order = { given: string; by: string; order: string; taken: string | null };

export type Status = {
  name: string;
  now: string;
  summary: Group[];
  cost: { today: number; this_month: number; forecast: number };
  counted_since: string | null;
  budget: { per_hour: number | null; per_month: number | null };
  accounts: { account: string; this_month: number; cap: number }[];
  pauses: Pause[];
  alarms: Alarm[];
};

export type Site = {
  name: string;
  health: string;
  last_refusal: string | null;
  refused_at: string | null;
  next_try: string | null;
};

export type Levels = Record<
  "demand_cores" | "supply_cores" | "waiting_jobs" | "drones" | "cost_per_hour",
  number | null
>;
export type Sample = Levels & { at: string; until: string };

type SchedulerView = { batch_system_reason: string | null; expected_start: string | null };
export type Waiting = SchedulerView & {
  count: number;
  first_job: string;
  request: string;
  code: string;
  reason: string;
};
export type Explanation = SchedulerView & {
  job: string;
  request: string | null;
  ahead: number;
  reasons: { count: number; reason: string }[];
  wait: { until: string; cost: number } | null;
};

/** The part of a plan that needs a fresh read of the batch system. */
export type Load = {
  demand_cores: number;
  supply_cores: number;
  coming_cores: number;
  allocation: number | null;
  waiting_jobs: number;
  waiting: Waiting[];
};
export type Plan = (Load | { waiting: null }) & { decisions: { at: string; level: string; message: string }[] };

export type Drone = {
  id: string;
  site: string;
  machine_type: string | null;
  state: string;
  reason: string;
  since: string;
  created: string;
  node: string;
  remote_id: string | null;
  address: string | null;
  cores: number;
  price_per_hour: number | null;
  idle: boolean;
  frozen: boolean;
  ordered: boolean;
};
export type Drones = { drones: Drone[]; total: number };
export type EndedDrones = { drones: (Drone & { ended: string; cost: number })[]; next: string | null };
export type Story = {
  drone: Drone;
  ended: string | null;
  core_hours: number;
  cost: number;
  steps: { at: string; state: string; reason: string }[];
  orders: Order[];
};

export type Amounts = { used_core_hours: number; core_hours: number; cost: number };
export type BillRow = Amounts & { period: string; account?: string | null; user?: string | null };
export type Bill = { usage: BillRow[]; total: Amounts };
