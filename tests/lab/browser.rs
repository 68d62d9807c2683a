//! Headless Chromium, driven over its DevTools protocol.

use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use base64::prelude::*;
use serde_json::{Value, json};
use tungstenite::WebSocket;

use super::{ROOT, serve, wait_for_port};
use crate::client::Client;
use crate::support::{PATIENCE, wait_for, wait_until};

pub(super) struct Browser {
    socket: WebSocket<TcpStream>,
    calls: u64,
    /// Exceptions, and what the content policy has blocked.
    pub(super) complaints: Vec<String>,
}

impl Browser {
    pub(super) fn open(url: &str) -> Self {
        let options = "--headless --no-sandbox --no-proxy-server --disable-gpu --disable-dev-shm-usage --disable-background-networking \
                       --hide-scrollbars --remote-debugging-port=9222 about:blank";
        serve(
            "chromium",
            Command::new("chromium")
                .args(options.split_whitespace())
                .arg(format!("--user-data-dir={ROOT}/chromium"))
                .env("HOME", ROOT),
        );
        wait_for_port(9222);
        let page = wait_for("it has a page", || {
            let targets: Vec<Value> =
                serde_json::from_str(&Client::at("http://127.0.0.1:9222").open("/json").1).ok()?;
            Some(
                targets.iter().find(|target| target["type"] == "page")?["webSocketDebuggerUrl"]
                    .as_str()?
                    .to_owned(),
            )
        });
        let (socket, _) =
            tungstenite::client(page, TcpStream::connect("127.0.0.1:9222").unwrap()).unwrap();
        let mut browser = Self { socket, calls: 0, complaints: Vec::new() };
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        // Far from UTC, and not by whole hours, so that no time can pass for one in the other zone.
        browser.call("Emulation.setTimezoneOverride", json!({"timezoneId": "Asia/Kathmandu"}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.call(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": format!("{ROOT}/downloads")}),
        );
        browser.resize(1280, 900);
        browser.go_to(url);
        browser
    }

    pub(super) fn go_to(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    pub(super) fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        self.socket
            .send(json!({"id": self.calls, "method": method, "params": params}).to_string().into())
            .unwrap();
        loop {
            let mut message: Value =
                serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message.to_string());
            }
        }
    }

    pub(super) fn value(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// What can be seen of the first element that fits.
    pub(super) fn text(&mut self, selector: &str) -> String {
        let expression = format!(
            "(it => it?.checkVisibility() ? it.innerText : '')(document.querySelector({selector:?}))"
        );
        self.value(&expression).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub(super) fn wait_for_text(&mut self, selector: &str, part: &str) {
        let start = Instant::now();
        wait_until(&format!("{selector} shows `{part}`"), || {
            let has_it = self.text(selector).contains(part);
            assert!(
                has_it || start.elapsed() < *PATIENCE,
                "{selector} lacks `{part}`:\n{}\n{:?}",
                self.text("body"),
                self.complaints
            );
            has_it
        });
    }

    pub(super) fn count(&mut self, selector: &str) -> u64 {
        self.value(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    #[track_caller]
    pub(super) fn focus(&mut self, selector: &str) {
        let focus = format!(
            "(it => (it?.focus(), it && it === document.activeElement))(document.querySelector({selector:?}))"
        );
        wait_until(&format!("{selector} takes the focus"), || self.value(&focus) == true);
    }

    /// The text of what has the focus, or `BODY` if nothing has.
    pub(super) fn focused(&mut self) -> String {
        let name = "(it => it === document.body ? 'BODY' : it.ariaLabel ?? it.innerText)(document.activeElement)";
        self.value(name).as_str().unwrap().to_owned()
    }

    /// Focuses a link or a button, and presses Enter.
    #[track_caller]
    pub(super) fn activate(&mut self, selector: &str) {
        self.focus(selector);
        self.press("Enter");
    }

    /// Replaces what a field holds.
    #[track_caller]
    pub(super) fn fill(&mut self, selector: &str, text: &str) {
        self.focus(selector);
        self.value("document.activeElement.select()");
        self.type_in(text);
    }

    /// The numbers and ids that are broken over two lines, and the elements that scroll sideways or
    /// stand out of the window.
    pub(super) fn flaws_of_layout(&mut self) -> Value {
        self.value(
            r"(() => {
                const flaws = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
                while (texts.nextNode()) {
                    for (const { 0: number, index } of texts.currentNode.data.matchAll(/\b\d[\d,.:]*\d\b/g)) {
                        const range = new Range();
                        range.setStart(texts.currentNode, index);
                        range.setEnd(texts.currentNode, index + number.length);
                        if (new Set([...range.getClientRects()].map(it => it.top)).size > 1) flaws.push(number);
                    }
                }
                for (const it of document.querySelectorAll('html, section, dialog, dd, pre, .scroll')) {
                    const right = it.localName === 'html' ? it.scrollWidth : it.getBoundingClientRect().right;
                    if (it.scrollWidth > it.clientWidth + 1 || right > screen.width) flaws.push(it.outerHTML.slice(0, 200));
                }
                return flaws;
            })()",
        )
    }

    pub(super) fn type_in(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// `Tab`, `Enter` or `Escape`.
    pub(super) fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (27, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    pub(super) fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "screenWidth": width, "screenHeight": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Into the folder that `SCREENSHOTS` names, if it names one.
    pub(super) fn photograph(&mut self, name: &str) {
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let picture = self.call("Page.captureScreenshot", json!({}));
            std::fs::write(
                format!("{folder}/{name}.png"),
                BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
    }
}
