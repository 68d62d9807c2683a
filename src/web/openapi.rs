//! The OpenAPI description, from the types that the routes take and give.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::extract::Problem;

pub(super) struct Description {
    paths: Map<String, Value>,
    replies: SchemaGenerator,
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.meta_schema = None;
    })
}

/// The schema of a query or a body. These are small, so they are written out in place, and only
/// replies get named schemas.
fn inline<T: JsonSchema>() -> Value {
    let settings = settings().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

fn as_json(schema: impl Into<Value>) -> Value {
    json!({"application/json": {"schema": schema.into()}})
}

impl Description {
    pub(super) fn new() -> Self {
        Self { paths: Map::new(), replies: settings().for_serialize().into_generator() }
    }

    pub(super) fn open(&mut self, path: &str, summary: &str) {
        let text = json!({"200": {"description": "Plain text", "content": {"text/plain": {}}}});
        let operation = json!({"summary": summary, "security": [], "responses": text});
        self.paths.insert(path.to_owned(), json!({ "get": operation }));
    }

    pub(super) fn read<Query: JsonSchema, Reply: JsonSchema>(&mut self, path: &str, summary: &str) {
        let query = inline::<Query>();
        let parameters = query["properties"].as_object().into_iter().flatten();
        let parameters =
            parameters.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let operation =
            self.operation::<Reply>(path, summary, ("200", "The answer"), parameters.collect());
        self.paths.insert(path.to_owned(), json!({ "get": operation }));
    }

    pub(super) fn csv<Query: JsonSchema>(&mut self, path: &str, summary: &str) {
        self.read::<Query, String>(path, summary);
        self.paths[path]["get"]["responses"]["200"]["content"] = json!({"text/csv": {}});
    }

    pub(super) fn order<Body: JsonSchema, Reply: JsonSchema>(&mut self, path: &str, summary: &str) {
        let mut operation =
            self.operation::<Reply>(path, summary, ("202", "The order is recorded"), Vec::new());
        operation["requestBody"] = json!({"content": as_json(inline::<Body>())});
        self.paths.insert(path.to_owned(), json!({ "post": operation }));
    }

    fn operation<Reply: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
        (status, meaning): (&str, &str),
        mut parameters: Vec<Value>,
    ) -> Value {
        if path.contains("{id}") {
            parameters.push(
                json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}}),
            );
        }
        let responses = json!({
            status: {"description": meaning, "content": as_json(self.replies.subschema_for::<Reply>())},
            "default": {"description": "A refusal", "content": as_json(self.replies.subschema_for::<Problem>())},
        });
        json!({"summary": summary, "parameters": parameters, "responses": responses})
    }

    pub(super) fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "dronekeeper", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.replies.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        })
    }
}
