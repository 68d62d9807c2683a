//! The geometry of the report's charts. The template draws them.

use serde::Serialize;

/// The plotting area, within the template's margins.
const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 240.0;

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    title: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
}

#[derive(Debug, Serialize)]
struct Axis {
    label: String,
    ticks: Vec<Tick>,
    #[serde(skip)]
    pixels_per_unit: f64,
}

#[derive(Debug, Serialize)]
struct Tick {
    at: f64,
    text: String,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Style {
    Area,
    Line,
    Dot,
}

#[derive(Debug, Serialize)]
pub(super) struct Series {
    pub(super) name: String,
    pub(super) style: Style,
    /// An index into the template's palette.
    pub(super) colour: usize,
    pub(super) points: Vec<(f64, f64)>,
}

impl Chart {
    /// Both axes start at zero. The series' points become pixels.
    pub(super) fn new(title: &str, x_label: &str, y_label: &str, mut series: Vec<Series>) -> Self {
        let most = |of: fn(&(f64, f64)) -> f64| {
            series.iter().flat_map(|one| &one.points).map(of).fold(0.0, f64::max)
        };
        let (x, y) = (
            Axis::new(x_label, most(|point| point.0), WIDTH, 10.0),
            Axis::new(y_label, most(|point| point.1), HEIGHT, 5.0),
        );
        for point in series.iter_mut().flat_map(|one| &mut one.points) {
            *point =
                (tenths(point.0 * x.pixels_per_unit), tenths(HEIGHT - point.1 * y.pixels_per_unit));
        }
        Self { title: title.to_owned(), x, y, series }
    }
}

impl Axis {
    fn new(label: &str, most: f64, pixels: f64, most_steps: f64) -> Self {
        let most = if most > 0.0 { most } else { 1.0 };
        let magnitude = 10_f64.powf((most / most_steps).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * magnitude);
        let step =
            steps.into_iter().find(|step| most / step <= most_steps).unwrap_or(10.0 * magnitude);
        let count = (most / step).ceil();
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let tick = |index: u32| Tick {
            at: tenths(f64::from(index) / count * pixels),
            text: format!("{:.decimals$}", f64::from(index) * step),
        };
        Self {
            label: label.to_owned(),
            ticks: (0..=count as u32).map(tick).collect(),
            pixels_per_unit: pixels / (count * step),
        }
    }
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
