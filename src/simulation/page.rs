//! A replay's report, as one HTML page that needs nothing else.

use std::time::Duration;

use dronekeeper_api::duration;
use minijinja::{Environment, context};

use super::Replay;
use super::chart::{Chart, DrawError, Series, Style, colour_of_run};
use super::timeline::Sample;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PageError {
    #[error(transparent)]
    Chart(#[from] DrawError),
    #[error(transparent)]
    Template(#[from] minijinja::Error),
}

/// `table` is the header and rows that the terminal shows too.
pub(crate) fn page(
    trace: &str,
    runs: &[(String, Replay)],
    table: &[Vec<String>],
) -> Result<String, PageError> {
    let longest = runs.iter().map(|(_, run)| run.timeline.length()).max().unwrap_or_default();
    let (unit, seconds) = match longest {
        span if span > Duration::from_hours(72) => ("days", 86_400.0),
        span if span > Duration::from_hours(3) => ("hours", 3600.0),
        _ => ("minutes", 60.0),
    };
    let time = format!("{unit} from the first job");
    let has_prices = runs.iter().any(|(_, run)| run.figures.cost > 0.0);
    let bill = if has_prices { "cost" } else { "billed core-hours" };

    let (mut dots, mut totals, mut pools) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (name, Replay { figures, timeline, .. })) in runs.iter().enumerate() {
        let colour = colour_of_run(index);
        let series = |name: &str, style, colour, points| Series {
            name: name.to_owned(),
            style,
            colour,
            points,
        };
        let spent = if has_prices { figures.cost } else { figures.billed_core_hours };
        dots.push(series(name, Style::Dot, colour, vec![(figures.mean_wait_s, spent)]));

        let running_total = timeline.means().scan(0.0, |total, (from, to, mean)| {
            *total +=
                (to - from) / 3600.0 * if has_prices { mean.cost_per_hour } else { mean.supply };
            Some((to / seconds, *total))
        });
        totals.push(series(
            name,
            Style::Line,
            colour,
            [(0.0, 0.0)].into_iter().chain(running_total).collect(),
        ));

        let over_time = |of: fn(Sample) -> f64| {
            timeline
                .means()
                .map(|(from, to, mean)| ((from + to) / 2.0 / seconds, of(mean)))
                .collect()
        };
        let pool = vec![
            series(
                "demand: cores of running and waiting jobs",
                Style::Area,
                colour,
                over_time(|mean| mean.demand),
            ),
            series("supply: cores paid for", Style::Line, colour, over_time(|mean| mean.supply)),
        ];
        let cores = format!("cores, mean over {}", duration::display(timeline.bucket));
        pools.push(Chart::new(&format!("Demand and supply: {name}"), &time, &cores, pool)?);
    }
    let mut charts = vec![
        Chart::new("Cost against wait", "mean wait in seconds", bill, dots)?,
        Chart::new("Cost over time", &time, &format!("{bill} so far"), totals)?,
    ];
    charts.extend(pools);

    // A name that ends in `.html` makes minijinja escape every value. Only the SVG is exempt, and
    // holds no text but the axes' own.
    Ok(Environment::new().render_named_str(
        "report.html",
        include_str!("report.html"),
        context! { trace, table, charts },
    )?)
}
