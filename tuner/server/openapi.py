"""The OpenAPI schema of a served model."""

from importlib.metadata import version
from typing import Any

from tuner.datasets.schema.columns import Column
from tuner.server.payloads import MAX_BODY_BYTES, MAX_EXPLAINED_ROWS, MAX_ROWS
from tuner.server.served_model import ServedModel

type Schema = dict[str, Any]

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ID = {"type": ["string", "number"]}
_COUNT = {"type": "integer", "minimum": 0}
_ACCESS_ERRORS = {
    401: "The bearer token is missing or wrong.",
    403: "The client, Host or Origin is not allowed.",
    503: "The prediction log is unavailable, or too many rows or explanations are pending.",
}
_BODY_ERRORS = {
    400: "The body is not JSON.",
    413: f"The body exceeds {MAX_BODY_BYTES:,} bytes or the limit on rows.",
    422: "A row is invalid. Nothing has changed.",
}


def build_openapi(model: ServedModel, needs_token: bool) -> Schema:
    schema = model.schema
    cells = {column.name: _describe_column(column) for column in schema.columns}
    if schema.id_column:
        description = "Identifies the row in feedback. Generated if absent."
        cells[schema.id_column] = {"type": [*_ID["type"], "null"], "description": description}
    row = _build_object(cells, schema.required) | {"additionalProperties": _SCALAR}
    label: Schema = {"type": "number"}
    outputs: Schema = {name: {"type": ["number", "null"]} for name in model.scalar_names}
    if model.class_names:
        label = {"enum": model.estimator.classes_.tolist()}
        probability = {"type": "number", "minimum": 0}
        outputs["probabilities"] = _build_object(dict.fromkeys(model.class_names, probability))
    prediction = _build_object({"id": _ID} | outputs | {"prediction": label})
    reason = _build_object({"column": {"type": "string"}, "contribution": {"type": "number"}})
    prediction["properties"] |= {
        "reasons": {"type": "array", "items": reason, "description": "Only with `explain`."},
        "baseline": {"type": "number", "description": "Only with `explain`."},
    }
    request = _build_list("rows", row)
    request["properties"]["explain"] = {
        "type": ["integer", "null"],
        "minimum": 1,
        "description": f"The number of reasons for each of at most {MAX_EXPLAINED_ROWS} rows.",
    }
    feedback = {"id": _ID, "label": label, "label_time": {"type": ["string", "null"]}}
    counts = dict.fromkeys(("matched", "duplicate", "unknown", "corrected"), _COUNT)
    paths = {
        "/predict": _build_post(
            "Predict rows.",
            request,
            _build_list("predictions", prediction),
            _BODY_ERRORS,
        ),
        "/feedback": _build_post(
            "Record the labels of predicted rows.",
            _build_list("labels", _build_object(feedback, ["id", "label"])),
            _build_object(counts, ["matched", "duplicate", "unknown"]),
            _BODY_ERRORS | {409: "The server has no prediction log."},
        ),
        "/status": {"get": _build_operation("As `tuner status --json`.", {"type": "object"})},
        "/health": {"get": _build_operation("The model version and errors.", {"type": "object"})},
        "/metrics": {"get": _build_operation("For Prometheus.", {"type": "string"}, "text/plain")},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "tuner", "version": version("drift-tuner")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def _describe_column(column: Column) -> Schema:
    """Text may spell any value, and unseen categories are valid, so there is no `enum`."""
    described: Schema = _SCALAR | {"description": f"Column kind: {column.kind}."}
    if column.kind == "numeric":
        described["type"] = ["number", "string", "boolean", "null"]
    return described | ({"examples": [*column.categories[:10]]} if column.categories else {})


def _build_object(properties: Schema, required: list[str] | None = None) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties] if required is None else required,
        "additionalProperties": False,
    }


def _build_list(key: str, item: Schema) -> Schema:
    return _build_object({key: {"type": "array", "items": item, "maxItems": MAX_ROWS}})


def _build_post(summary: str, request: Schema, response: Schema, errors: dict[int, str]) -> Schema:
    operation = _build_operation(summary, response)
    operation["responses"] |= _build_errors(errors)
    body = {"required": True, "content": {"application/json": {"schema": request}}}
    return {"post": operation | {"requestBody": body}}


def _build_operation(summary: str, response: Schema, media: str = "application/json") -> Schema:
    success = {"description": "Success.", "content": {media: {"schema": response}}}
    return {"summary": summary, "responses": {"200": success} | _build_errors(_ACCESS_ERRORS)}


def _build_errors(errors: dict[int, str]) -> Schema:
    content = {"application/json": {"schema": _build_object({"error": {"type": "string"}})}}
    return {str(code): {"description": text, "content": content} for code, text in errors.items()}
