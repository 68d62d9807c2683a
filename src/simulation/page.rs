//! A replay's report, as one HTML page that needs nothing else.

use std::time::Duration;

use dronekeeper_api::duration;
use minijinja::{Environment, context};

use super::chart::{Axes, Chart, DrawError, Series, Style, colour_of_run};
use super::timeline::Sample;
use super::{Figures, Replay, Tip};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PageError {
    #[error(transparent)]
    Chart(#[from] DrawError),
    #[error(transparent)]
    Template(#[from] minijinja::Error),
}

const GREY: (u8, u8, u8) = (160, 166, 174);

/// `table` is the header and rows that the terminal shows too. `others` were tried for the `tips`.
pub(crate) fn page(
    trace: &str,
    runs: &[(String, Replay)],
    table: &[Vec<String>],
    (tips, others): (&[Tip], &[(String, Figures)]),
) -> Result<String, PageError> {
    let longest = runs.iter().map(|(_, run)| run.timeline.length()).max().unwrap_or_default();
    let (unit, seconds) = unit_for(longest);
    let time = format!("{unit} from the first job");
    let has_prices = runs.iter().any(|(_, run)| run.figures.cost > 0.0);
    let bill = if has_prices { "cost" } else { "billed core-hours" };

    let against = |title, label: &str, wait: fn(&Figures) -> f64| {
        let longest = runs.iter().map(|(_, run)| wait(&run.figures)).fold(0.0, f64::max);
        let (unit, seconds) = unit_for(Duration::from_secs_f64(longest));
        let spent = |it: &Figures| if has_prices { it.cost } else { it.billed_core_hours };
        let dots = |name: &str, colour, all: Vec<&Figures>| Series {
            name: name.to_owned(),
            style: Style::Dot,
            colour,
            points: all.into_iter().map(|it| (wait(it) / seconds, spent(it))).collect(),
        };
        // A replay that leaves jobs out would look cheap.
        let most_left = runs.iter().map(|(_, run)| run.figures.jobs_never_started).max();
        let tried =
            others.iter().map(|it| &it.1).filter(|it| Some(it.jobs_never_started) <= most_left);
        let tried = (!others.is_empty()).then(|| dots("also tried", GREY, tried.collect()));
        let shown = (0..)
            .zip(runs)
            .map(|(at, (name, run))| dots(name, colour_of_run(at), vec![&run.figures]));
        Chart::alone(
            title,
            [&format!("{label} in {unit}"), bill],
            tried.into_iter().chain(shown).collect(),
        )
    };

    // Peaks can be compared only if all are means over the same time.
    let bucket = runs.iter().map(|(_, run)| run.timeline.bucket).max().unwrap_or_default();
    let (mut totals, mut pools) = (Vec::new(), Vec::new());
    for (index, (name, Replay { timeline, .. })) in runs.iter().enumerate() {
        let (timeline, colour) = (timeline.with_buckets_of(bucket), colour_of_run(index));
        let series = |name: &str, style, colour, points| Series {
            name: name.to_owned(),
            style,
            colour,
            points,
        };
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
        pools.push((name, pool));
    }
    let mut charts = vec![
        against("Cost against wait", "mean wait", |it| it.mean_wait_s)?,
        against("Cost against the 95th percentile", "95th percentile wait", |it| it.p95_wait_s)?,
        Chart::alone("Cost over time", [&time, &format!("{bill} so far")], totals)?,
    ];
    let cores = format!("cores, mean over {}", duration::display(bucket));
    let axes = Axes::around([&time, &cores], pools.iter().flat_map(|(_, pool)| pool));
    for (name, pool) in pools {
        charts.push(Chart::new(&format!("Demand and supply: {name}"), &axes, pool)?);
    }

    let left = runs.iter().filter(|(_, run)| !run.never_started.is_empty());
    let never_started: Vec<_> = left.map(|(name, run)| (name, &run.never_started)).collect();

    // A name that ends in `.html` makes minijinja escape every value. Only the SVG is exempt, and
    // holds no text but the axes' own.
    Ok(Environment::new().render_named_str(
        "report.html",
        include_str!("report.html"),
        context! { trace, table, charts, tips, never_started },
    )?)
}

/// The unit for an axis that reaches to `span`, and its seconds.
fn unit_for(span: Duration) -> (&'static str, f64) {
    match span {
        span if span > Duration::from_hours(72) => ("days", 86_400.0),
        span if span > Duration::from_hours(3) => ("hours", 3600.0),
        span if span > Duration::from_mins(5) => ("minutes", 60.0),
        _ => ("seconds", 1.0),
    }
}
