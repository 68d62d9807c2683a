//! Headless Chromium, driven over its DevTools protocol.

use std::net::TcpStream;
use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};
use tungstenite::WebSocket;

use super::{ROOT, serve, wait_for_port};
use crate::client::Client;
use crate::support::{wait_for, wait_until};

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
        browser.resize(1280, 900);
        browser.call("Page.navigate", json!({ "url": url }));
        browser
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
        wait_until(&format!("{selector} shows `{part}`"), || self.text(selector).contains(part));
    }

    pub(super) fn focus(&mut self, selector: &str) {
        assert_eq!(
            self.value(&format!("document.querySelector({selector:?}).focus() ?? true")),
            true,
            "{selector}"
        );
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
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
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
