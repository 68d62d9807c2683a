//! CSV that a spreadsheet can open safely.

use std::io::Write;

use dronekeeper_api::printable;

pub(crate) fn write<'a>(
    out: impl Write,
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> std::io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| inert(&cell)))?;
    }
    writer.flush()
}

/// A cell that no spreadsheet takes for a formula, not even one that splits at semicolons.
fn inert(cell: &str) -> String {
    let cell = printable(cell).replace(';', ",");
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}
