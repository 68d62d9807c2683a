//! `history`.

use serde_json::json;

use super::output::{complain, or_dash, print, print_csv, print_json, table};
use super::{Failure, Format};
use crate::config::Config;
use crate::operations::bill::{Bill, Per};
use crate::operations::history::{self, DroneHistory, OrderView};
use crate::operations::usage::{Sum, UsageQuery, UsageReport};
use crate::planner::{MachineType, Policy};
use crate::registry::Registry;

const OF_USAGE: [&str; 6] = ["since", "until", "by", "per", "site", "machine_type"];

#[derive(clap::Args)]
pub(super) struct Options {
    /// Tell this drone's story
    #[arg(conflicts_with_all = OF_USAGE)]
    drone: Option<String>,
    /// List the orders, and who gave them
    #[arg(long, conflicts_with = "drone", conflicts_with_all = OF_USAGE)]
    orders: bool,
    #[command(flatten)]
    query: UsageQuery,
    /// Split the cost by who caused it. This covers whole days
    #[arg(long, value_enum)]
    per: Option<Per>,
    /// Print CSV that a spreadsheet can open safely
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(config: &Config, options: &Options) -> Result<(), Failure> {
    let mut registry = Registry::open_existing(&config.settings.registry).await?;
    let mut registry = registry.as_mut();
    if registry.is_none() {
        complain(&format!(
            "warning: there is no registry at {}, so no history is known",
            config.settings.registry
        ));
    }
    match &options.drone {
        Some(drone) => show_drone_history(&history::drone_history(registry, drone).await?, options),
        None if options.orders => show_orders(&history::orders(registry).await?, options),
        None if let Some(per) = options.per => {
            let (query, policy) = (&options.query, &config.policy);
            warn_of_unknown_prices(query, registry.as_deref_mut(), policy).await?;
            show_bill(&query.bill(per, usize::MAX, registry, policy).await?, per, options)
        }
        None => show_usage(&options.query.answer(registry, &config.policy).await?, options),
    }
}

async fn warn_of_unknown_prices(
    query: &UsageQuery,
    registry: Option<&mut Registry>,
    policy: &Policy,
) -> Result<(), Failure> {
    // Adding up all drones takes time, and only a site that sets its prices can fail to tell them.
    if policy.machine_types.iter().any(MachineType::is_unpriced) {
        let hours = query.answer(registry, policy).await?.total.unpriced_core_hours;
        if hours > 0.0 {
            complain(&format!(
                "warning: the costs lack {hours:.2} core-hours whose price is not known"
            ));
        }
    }
    Ok(())
}

fn show(
    header: &[&str],
    rows: Vec<impl IntoIterator<Item = String>>,
    options: &Options,
) -> Result<(), Failure> {
    if options.csv {
        return print_csv(header, rows);
    }
    let header: Vec<String> =
        header.iter().map(|title| title.to_uppercase().replace('_', " ")).collect();
    let rows = rows.into_iter().map(|row| {
        row.into_iter()
            .map(|cell| or_dash(Some(cell).filter(|cell| !cell.is_empty())))
            .collect::<Vec<_>>()
    });
    print(&table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows))
}

impl Options {
    fn number(&self, value: f64) -> String {
        if self.csv { value.to_string() } else { format!("{value:.2}") }
    }
}

fn show_drone_history(history: &DroneHistory, options: &Options) -> Result<(), Failure> {
    if options.format.json {
        return print_json(history);
    }
    let orders =
        history.orders.iter().map(|it| (it.given, "order", format!("{}: {}", it.by, it.order)));
    let steps =
        history.steps.iter().map(|step| (step.at, step.state.as_str(), step.reason.clone()));
    let mut events: Vec<_> = orders.chain(steps).collect();
    events.sort_by_key(|(at, ..)| *at);
    let rows = events.into_iter().map(|(at, what, why)| [at.to_string(), what.to_owned(), why]);
    show(&["time", "state", "reason"], rows.collect(), options)?;
    let so_far = if history.ended.is_some() { "" } else { " so far" };
    match options.csv {
        true => Ok(()),
        false => print(&format!(
            "\n{:.2} core-hours{so_far}, at a cost of {:.2}.",
            history.core_hours, history.cost
        )),
    }
}

fn show_orders(orders: &[OrderView], options: &Options) -> Result<(), Failure> {
    if options.format.json {
        return print_json(&json!({ "orders": orders }));
    }
    let row = |it: &OrderView| {
        [
            it.given.to_string(),
            it.by.clone(),
            it.order.clone(),
            it.taken.map(|at| at.to_string()).unwrap_or_default(),
        ]
    };
    show(&["given", "by", "order", "taken"], orders.iter().map(row).collect(), options)
}

fn show_usage(report: &UsageReport, options: &Options) -> Result<(), Failure> {
    if options.format.json {
        return print_json(report);
    }
    let number = |value| options.number(value);
    let row = |[period, site, machine_type]: [&str; 3], sum: &Sum| {
        let Sum {
            drones,
            core_hours,
            gpu_hours,
            cost,
            interruptions,
            lost_core_hours,
            unpriced_core_hours,
        } = *sum;
        [
            period.into(),
            site.into(),
            machine_type.into(),
            drones.to_string(),
            number(core_hours),
            number(gpu_hours),
            number(cost),
            interruptions.to_string(),
            number(lost_core_hours),
            number(unpriced_core_hours),
        ]
    };
    let rows = report.usage.iter().map(|it| {
        row([&it.period, &it.site, it.machine_type.as_deref().unwrap_or_default()], &it.sum)
    });
    let total = (!options.csv).then(|| row(["total", "", ""], &report.total));
    let header = [
        "period",
        "site",
        "machine_type",
        "drones",
        "core_hours",
        "gpu_hours",
        "cost",
        "interruptions",
        "lost_core_hours",
        "unpriced_core_hours",
    ];
    // Most pools never have any of the last, and the table is wide enough without it.
    let width = header.len() - usize::from(!options.csv && report.total.unpriced_core_hours == 0.0);
    show(
        &header[..width],
        rows.chain(total).map(|row| row.into_iter().take(width)).collect(),
        options,
    )
}

fn show_bill(bill: &Bill, per: Per, options: &Options) -> Result<(), Failure> {
    if options.format.json {
        return print_json(bill);
    }
    let number = |value| options.number(value);
    let total = (!options.csv).then(|| bill.total_row(per, number));
    show(&per.header(), bill.rows(number).chain(total).collect(), options)
}
