//! The dashboard, in a real browser and by keyboard alone.

mod on_slurm;
mod simulated;

use serde_json::json;

use super::browser::Browser;
use crate::support::wait_until;

const TABS: [&str; 4] = ["pool", "drones", "money", "events"];

/// Gives the order of a button. The dialog must start on its own button for it.
#[track_caller]
fn order(browser: &mut Browser, button: &str, question: &str) {
    browser.activate(button);
    browser.wait_for_text("#question", question);
    assert!(question.starts_with(&browser.focused()));
    browser.photograph("confirm");
    browser.press("Enter");
}

#[track_caller]
fn open_tab(browser: &mut Browser, tab: &str) {
    browser.activate(&format!("#tabs a[href*='tab={tab}']"));
    wait_until("the view has loaded", || {
        let text = browser.text(&format!("[data-tab={tab}]"));
        !text.is_empty() && !text.contains("Loading")
    });
}

/// What a chart says of itself to a screen reader.
#[track_caller]
fn wait_for_chart(browser: &mut Browser, chart: &str, part: &str) {
    let label = format!("document.querySelector('#{chart}-chart').ariaLabel");
    wait_until(&format!("the chart of {chart} has `{part}`"), || {
        browser.value(&label).as_str().is_some_and(|it| it.contains(part))
    });
}

/// Looks at each view on a desktop, on a tablet and on a phone.
#[track_caller]
fn assert_every_view_fits(browser: &mut Browser, name: &str) {
    for (width, height) in [(360, 2600), (850, 1600), (1280, 1100)] {
        browser.resize(width, height);
        for tab in TABS {
            open_tab(browser, tab);
            browser.photograph(&format!("{name}-{tab}-{width}"));
            assert_eq!(browser.flaws_of_layout(), json!([]), "{tab} at {width}");
        }
    }
}
