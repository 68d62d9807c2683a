//! The report's charts, as SVG. The template adds each chart's title and legend.

use plotters::prelude::*;
use serde::Serialize;

const SIZE: (u32, u32) = (960, 318);
/// Colours that colour-blind readers can tell apart. Further runs take those of `Palette99`.
const PALETTE: [(u8, u8, u8); 6] =
    [(0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233)];

pub(super) type DrawError = DrawingAreaErrorKind<std::io::Error>;

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    title: String,
    series: Vec<Series>,
    svg: String,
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

impl Chart {
    /// Draws `series` on axes that both start at zero.
    pub(super) fn new(
        title: &str,
        x_label: &str,
        y_label: &str,
        series: Vec<Series>,
    ) -> Result<Self, DrawError> {
        let axis = |of: fn(&(f64, f64)) -> f64| {
            let most = series.iter().flat_map(|one| &one.points).map(of).fold(0.0, f64::max);
            0.0..if most > 0.0 { most * 1.05 } else { 1.0 }
        };
        // As an `f32`, a tick prints without trailing zeros or rounding noise.
        let tick = |value: &f64| (*value as f32).to_string();
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let mut chart = ChartBuilder::on(&area)
                .margin(12)
                .x_label_area_size(44)
                .y_label_area_size(80)
                .build_cartesian_2d(axis(|point| point.0), axis(|point| point.1))?;
            let mut mesh = chart.configure_mesh();
            mesh.disable_x_mesh().max_light_lines(0).label_style(("sans-serif", 16));
            mesh.x_desc(x_label).x_label_formatter(&tick);
            mesh.y_desc(y_label).y_label_formatter(&tick).y_labels(8).draw()?;
            for Series { style, colour: (red, green, blue), points, .. } in &series {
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
        Ok(Self { title: title.to_owned(), series, svg })
    }
}
