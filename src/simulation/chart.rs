//! The report's charts, as SVG. The template adds each chart's title and legend.

use plotters::prelude::*;
use serde::Serialize;

/// A chart is drawn twice, as one for a desktop would have unreadable labels on a phone.
const WIDE: (u32, u32) = (960, 318);
const NARROW: (u32, u32) = (420, 300);
/// Colours that colour-blind readers can tell apart. Further runs take those of `Palette99`.
const PALETTE: [(u8, u8, u8); 6] =
    [(0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233)];

pub(super) type DrawError = DrawingAreaErrorKind<std::io::Error>;

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    title: String,
    series: Vec<Series>,
    wide_svg: String,
    narrow_svg: String,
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
    pub(super) colour: (u8, u8, u8),
    #[serde(skip)]
    pub(super) points: Vec<(f64, f64)>,
}

pub(super) fn colour_of_run(index: usize) -> (u8, u8, u8) {
    PALETTE.get(index).copied().unwrap_or_else(|| Palette99::pick(index).rgb())
}

/// Two axes that start at zero. Charts that are to be compared share them.
pub(super) struct Axes {
    labels: [String; 2],
    ends: [f64; 2],
}

impl Axes {
    pub(super) fn around<'a>(
        labels: [&str; 2],
        series: impl IntoIterator<Item = &'a Series>,
    ) -> Self {
        let points = series.into_iter().flat_map(|one| &one.points);
        let most = points.fold([0.0_f64; 2], |[right, top], &(x, y)| [right.max(x), top.max(y)]);
        Self {
            labels: labels.map(str::to_owned),
            ends: most.map(|most| if most > 0.0 { most * 1.05 } else { 1.0 }),
        }
    }
}

impl Chart {
    pub(super) fn new(title: &str, axes: &Axes, series: Vec<Series>) -> Result<Self, DrawError> {
        let (wide_svg, narrow_svg) = (draw(WIDE, axes, &series)?, draw(NARROW, axes, &series)?);
        Ok(Self { title: title.to_owned(), series, wide_svg, narrow_svg })
    }

    /// One that has axes of its own.
    pub(super) fn alone(
        title: &str,
        labels: [&str; 2],
        series: Vec<Series>,
    ) -> Result<Self, DrawError> {
        Self::new(title, &Axes::around(labels, &series), series)
    }
}

fn draw(size: (u32, u32), axes: &Axes, series: &[Series]) -> Result<String, DrawError> {
    let Axes { labels: [x_label, y_label], ends: [right, top] } = axes;
    // As an `f32`, a tick prints without trailing zeros or rounding noise.
    let tick = |value: &f64| (*value as f32).to_string();
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(44)
            .y_label_area_size(80)
            .build_cartesian_2d(0.0..*right, 0.0..*top)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).label_style(("sans-serif", 16));
        mesh.x_desc(x_label).x_label_formatter(&tick).x_labels(size.0 as usize / 80);
        mesh.y_desc(y_label).y_label_formatter(&tick).y_labels(8).draw()?;
        for Series { style, colour: (red, green, blue), points, .. } in series {
            let (colour, points) = (RGBColor(*red, *green, *blue), points.iter().copied());
            let dot = |at| Circle::new(at, 7, colour.filled());
            match style {
                Style::Area => chart.draw_series(AreaSeries::new(points, 0.0, colour.mix(0.3))),
                Style::Line => chart.draw_series(LineSeries::new(points, colour)),
                Style::Dot => chart.draw_series(points.map(dot)),
            }?;
        }
        area.present()?;
    }
    Ok(svg)
}
