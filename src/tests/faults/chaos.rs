//! Writes a script from a seed: a random pool, and half an hour or so in which things go wrong.
//!
//! Half of the pools are on a busy cluster, with users, partitions and an administrator. Half of
//! those have no faulty system, so that the checker's tight bounds on demand hold throughout. A
//! third of all pools have a monthly budget that binds, or a gate, or both. A third have a site with
//! zones and changing prices.

use std::fmt::Write;

use fastrand::Rng;

const BATCH_FAULTS: [&str; 13] = [
    "loses-hooks",
    "loses-hooks",
    "fails",
    "hangs",
    "late",
    "empty",
    "partial",
    "blank",
    "hides-jobs",
    "loses-replies",
    "loses-calls",
    "slow",
    "refuses",
];
const SITE_FAULTS: [&str; 21] = [
    "hides-prices",
    "fails",
    "hangs",
    "late",
    "empty",
    "partial",
    "lags",
    "loses-replies",
    "loses-calls",
    "slow",
    "slow-login",
    "refuses",
    "throttles",
    "no-capacity",
    "doubles",
    "refuses-too-late",
    "never-boots",
    "broken-image",
    "die-young",
    "queues",
    "queues",
];
/// Each lets the widest job run.
const USER_LIMITS: [&str; 4] =
    ["user-limit 2 jobs", "user-limit 4 jobs", "user-limit 8 cores", "user-limit none"];

fn pick<'a>(random: &mut Rng, words: &[&'a str]) -> &'a str {
    words[random.usize(..words.len())]
}

pub(super) fn script(seed: u64) -> String {
    let random = &mut Rng::with_seed(seed);
    let is_busy = random.bool();
    let is_sound = is_busy && random.bool();
    let money = Money::choose(&mut Rng::with_seed(!seed));
    let mut script = configuration(random, &money, is_busy, is_sound) + "---\n";
    for site in ["a", "b"] {
        for way in ["reports-addresses", "lists-ended-machines"] {
            if random.bool() {
                writeln!(script, "fault {site} {way}").unwrap();
            }
        }
    }
    let saves_power = script.contains("power_save");
    // The minimum would then be held by drones that take no job without a time limit, and the rest
    // of the budget would not pay for the widest job.
    let is_tight = script.contains("min_cores: 12") && script.contains("per_hour: 2.5");
    for (line, is_possible) in [
        ("fault batch hides-sleepers", saves_power),
        ("fault batch cannot-requeue", saves_power),
        ("walltime a 25m", !saves_power && !is_tight),
        ("fault a joins-open", !saves_power),
        ("declare-open a", !saves_power),
        ("fault a slow-login", !is_sound),
        ("zones a", true),
        ("terminate-batch a 1", true),
        ("reload every 170s", true),
    ] {
        if is_possible && random.u8(..3) == 0 {
            writeln!(script, "{line}").unwrap();
        }
    }
    if is_busy {
        script += &cluster_rules(random, saves_power);
    } else if !saves_power && script.contains("zones a") {
        script += "partitions a paid\n";
    }
    // Some runs leave one site sound, and some have one kind of trouble only.
    let sites: &[&str] = if random.bool() { &["a"] } else { &["a", "b"] };
    let longest_wait = [60, 240, 600][random.usize(..3)];
    for _ in 0..random.u32(8..30) {
        let step = match is_sound || is_busy && random.bool() {
            true => busy_step(random),
            false => step(random, sites, saves_power),
        };
        let lacks_limit = step.starts_with("jobs") && !step.contains("limit");
        let step = if lacks_limit && money.limits_all_jobs { step + " limit 1h" } else { step };
        writeln!(script, "{step}\nwait {}s", random.u32(1..longest_wait)).unwrap();
    }
    if is_sound {
        writeln!(script, "wait {}m", random.u32(1..90)).unwrap();
    }
    script + "settle\n"
}

/// The keys about money, each with the comma before it.
#[derive(Default)]
struct Money {
    demand: String,
    budget: String,
    limits_all_jobs: bool,
}

impl Money {
    fn choose(random: &mut Rng) -> Self {
        let mut money = Self::default();
        let (has_gate, has_budget) = [(true, true), (true, false), (false, true)]
            .get(random.usize(..9))
            .copied()
            .unwrap_or_default();
        if has_gate {
            let denied = pick(random, &["", "eve"]);
            money.demand =
                format!(", burst_partition: burst, may_burst: {{deny: {{users: [{denied}]}}}}");
            money.demand += pick(random, &["", ", waiting: {cost_per_hour: 1, max_wait: 5m}"]);
            money.budget +=
                pick(random, &["", ", per_account: {ann: 0, '*': 1}", ", per_account: {bob: 0.3}"]);
        }
        if has_budget {
            write!(money.budget, ", per_month: {}", pick(random, &["0.2", "0.5", "1", "3"]))
                .unwrap();
        }
        Self { limits_all_jobs: (has_gate || has_budget) && random.u8(..4) > 0, ..money }
    }
}

fn configuration(random: &mut Rng, money: &Money, is_busy: bool, is_sound: bool) -> String {
    let demands = [
        "queue, idle_timeout: 2m",
        "queue, idle_timeout: 0s",
        "queue, idle_timeout: 1m, min_pending_age: 40s",
        "utilisation, rate: 0.1",
        "utilisation, controller: relative_supply, high_scale: 1.5",
        "power_save",
        "power_save",
    ];
    // Most of the bounds on demand are those of the queue.
    let by_queue = is_sound && random.bool();
    let demand = pick(random, if by_queue { &demands[..3] } else { &demands });
    let own_nodes = match is_busy {
        true => format!("count: {}, cores: 4, partitions: [own]", random.u8(1..4)),
        false => format!("count: {}, cores: 2", random.u8(0..2)),
    };
    let saves_power = demand == "power_save";
    let Money { demand: gate, budget: budgets, .. } = money;
    let warm = match !is_sound && !saves_power && random.u8(..6) == 0 {
        true => ", warm: [{machine_type: s, idle: 2, when: 00:05-00:40, time_zone: UTC}]",
        false => "",
    };
    let slots = if saves_power { 10 } else { 0 };
    let [s, l, m] = ["'cloud[1-3]'", "'cloud[4-6]'", "'cloud[7-10]'"]
        .map(|nodes| if saves_power { nodes } else { "[]" });
    format!(
        "interval: 30s
timeouts: {{command: 40s, join: 5m, lost: 4m, held: 6m}}
batch_system:
  type: simulated
  own_nodes: {{{own_nodes}, memory: 8GiB}}
  cloud_nodes: {{count: {slots}, cores: 4, memory: 8GiB}}
demand: {{type: {demand}, min_cores: {}, max_cores: {}{gate}{warm}}}
budget: {{per_hour: {}{budgets}}}
sites:
  a:
    type: simulated
    priority: 1
    quota: {{drones: {}}}
    machine_types:
      s: {{nodes: {s}, cores: 2, memory: 8GiB, boot_time: 20s, price_per_hour: 0.2, quota: {{cores: 6}}}}
      l: {{nodes: {l}, cores: 8, memory: 8GiB, boot_time: 100s, price_per_hour: 0.7, lifetime: {}}}
  b:
    type: simulated
    quota: {{cores: {}}}
    machine_types:
      m: {{nodes: {m}, cores: 4, memory: 8GiB, boot_time: 1m, price_per_hour: 0.5}}
",
        pick(random, if saves_power { &["0"] } else { &["0", "0", "4", "12"] }),
        random.u32(24..60),
        pick(random, &["2.5", "100"]),
        random.u32(1..7),
        pick(random, &["15m", "null"]),
        random.u32(12..32),
    )
}

/// What holds from the start on a busy cluster. The own nodes are in `own`, and every drone in `paid`.
fn cluster_rules(random: &mut Rng, saves_power: bool) -> String {
    let mut lines = String::new();
    for site in ["a", "b"].into_iter().filter(|_| !saves_power) {
        writeln!(lines, "partitions {site} {}", pick(random, &["paid", "paid,own"])).unwrap();
    }
    let hides = random.bool();
    for (line, is_possible) in [
        ("admit ann,bob to paid", true),
        (pick(random, &USER_LIMITS), true),
        ("hide backfill", hides),
        ("hide partitions", hides),
        ("hide reservations", hides),
        ("hide limits", hides),
    ] {
        if is_possible && random.bool() {
            writeln!(lines, "{line}").unwrap();
        }
    }
    lines
}

/// What users and the administrator of a busy cluster do.
fn busy_step(random: &mut Rng) -> String {
    match random.u32(0..38) {
        0..26 => {
            let size = match random.u8(..4) {
                0 => format!("1 of 2 cores on {} nodes", random.u32(2..=3)),
                _ => format!("{} of {} cores", random.u32(1..6), random.u32(1..=4)),
            };
            // As on a real cluster, most limits are far above the run time.
            let runtime = random.u32(5..900);
            let limit = match random.u8(..6) {
                0 => String::new(),
                times => format!(" limit {}s", runtime * [1, 2, 4, 16, 64][usize::from(times - 1)]),
            };
            let user = pick(random, &["ann", "bob", "eve"]);
            // No job is for the own nodes alone unless one of them can run it.
            let choices = ["own,paid", "own,paid", "paid", "own"];
            let partitions = pick(random, &choices[..if size.contains("nodes") { 3 } else { 4 }]);
            format!("jobs {size} for {runtime}s{limit} by {user} in {partitions}")
        }
        26..32 => format!(
            "reserve {} in {}m for {}m",
            pick(random, &["all", "all", "own1", "own1,own2", "2 at a", "2 at b"]),
            pick(random, &["0", "0", "2", "10", "40"]),
            random.u32(1..40)
        ),
        32 => "unreserve".to_owned(),
        33..35 => pick(random, &USER_LIMITS).to_owned(),
        35..37 => format!("admit {} to paid", pick(random, &["all", "ann", "ann,bob"])),
        _ => "crash now".to_owned(),
    }
}

fn step(random: &mut Rng, sites: &[&str], saves_power: bool) -> String {
    let (site, chance) = (pick(random, sites), pick(random, &["20%", "60%", "100%", "100%"]));
    match random.u32(0..149) {
        0..22 => format!(
            "jobs {}{} of {} cores for {}s",
            pick(random, &["", "limited "]),
            random.u32(1..12),
            random.u32(1..=4),
            random.u32(5..900)
        ),
        22..26 => {
            format!("jobs 1 of 2 cores on {} nodes for {}s", random.u32(2..=3), random.u32(5..600))
        }
        26..46 => format!("fault {site} {} {chance}", pick(random, &SITE_FAULTS)),
        46..58 => format!("fault batch {} {chance}", pick(random, &BATCH_FAULTS)),
        58..65 => format!("mend {site}"),
        65..72 => "mend batch".to_owned(),
        72..80 => {
            format!(
                "{} {} at {site}",
                pick(random, &["reclaim", "stop", "kill-daemon", "hold"]),
                random.u32(1..4)
            )
        }
        80..90 => format!(
            "crash {}",
            pick(random, &["now", "before-commit", "after-commit", "after-dispatch"])
        ),
        90..93 => "crash losing-the-registry".to_owned(),
        93..96 => format!("clock {}{}m", pick(random, &["+", "-"]), random.u32(1..3000)),
        96 => format!("limit {site} {}", random.u32(0..4)),
        97 => format!("stranger at {site}"),
        98..102 => format!("drain {} at {site}", random.u32(1..5)),
        102..105 => format!("force {} at {site}", random.u32(1..3)),
        105..107 => {
            let orders = ["pause", "pause a", "pause b", "wind-down", "wind-down --force"];
            pick(random, &orders).to_owned()
        }
        107..109 => "unpause".to_owned(),
        109..112 => format!("change {site}"),
        112..116 => format!("disk {}", pick(random, &["full", "free"])),
        116..118 => format!("move {site}"),
        118..121 => format!("hang-epilog {} at {site}", random.u32(1..3)),
        // slurm.conf declares the nodes of power saving, and they outlive their machines.
        121..125 if !saves_power => format!("undrain {} at {site}", random.u32(1..8)),
        125..128 if !saves_power => format!("forget {} at {site}", random.u32(1..8)),
        128..131 => format!("other-account {site}"),
        131..143 => {
            format!("{} {} at {site}", pick(random, &["notice", "odd-notice"]), random.u32(1..5))
        }
        143..147 => format!("prices a {}%", random.u32(30..300)),
        _ => "resume".to_owned(),
    }
}
