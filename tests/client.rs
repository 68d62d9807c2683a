//! Calls a running manager's HTTP API.

use serde_json::Value;

use crate::support::{Project, wait_for};

pub(crate) const API: &str =
    "api: {listen: '127.0.0.1:0', token_file: api.token, read_token_file: read.token}\n";
pub(crate) const TOKEN: &str = "orders-token";
pub(crate) const READ_TOKEN: &str = "reading-token";

/// With `config` and an API.
pub(crate) fn project(config: &str) -> Project {
    let project = Project::new(&format!("{API}{config}"));
    project.write("api.token", format!("{TOKEN}\n"));
    project.write("read.token", format!("\u{feff}{READ_TOKEN}\r\n"));
    project
}

pub(crate) struct Client {
    /// With no slash at its end.
    pub(crate) url: String,
    agent: ureq::Agent,
}

impl Client {
    /// For the first manager that the project's log tells of.
    pub(crate) fn of(project: &Project) -> Self {
        Self::at(&wait_for("the manager listens", || {
            let log = project.read("log");
            Some(log.split_once("serving on ")?.1.split_once("/\n")?.0.to_owned())
        }))
    }

    pub(crate) fn at(url: &str) -> Self {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .build();
        Self { url: url.to_owned(), agent: agent.into() }
    }

    pub(crate) fn send(
        &self,
        method: &str,
        path: &str,
        authorization: Option<&str>,
        body: &str,
    ) -> (u16, String) {
        let mut request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(value) = authorization {
            request = request.header("Authorization", value);
        }
        let mut reply = self.agent.run(request.body(body).unwrap()).unwrap();
        (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
    }

    /// Without a token.
    pub(crate) fn open(&self, path: &str) -> (u16, String) {
        self.send("GET", path, None, "")
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (status, text) =
            self.send(method, &format!("/api/v1/{path}"), Some(&format!("Bearer {TOKEN}")), body);
        (status, serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        let (status, reply) = self.call("GET", path, "");
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }

    pub(crate) fn count(&self, state: &str) -> u64 {
        self.call("GET", &format!("drones?state={state}&limit=1"), "").1["total"]
            .as_u64()
            .unwrap_or(0)
    }
}
