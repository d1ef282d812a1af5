"""The route table as an OpenAPI document."""

import re
from importlib.metadata import version
from typing import Any

from cell.server.api import JSON, PREFIX, Api, Route
from cell.server.fields import REQUIRED, Fields, schema
from cell.server.schemas import Schemas
from cell_model.errors import BY_CODE

REFUSAL = {
    "type": "object",
    "required": ["error", "code"],
    "properties": {"error": {"type": "string"}, "code": {"enum": sorted(BY_CODE)}},
}


def describe(api: Api) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    schemas = Schemas()
    for route in api.routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "cell", "version": version("cell-runtime")},
        "security": [{"bearer": []}],
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Refusal": REFUSAL, **schemas.named},
        },
        "paths": paths,
    }


def _operation(route: Route, schemas: Schemas) -> dict[str, Any]:
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text} for name in re.findall(r"{(\w+)}", route.path)
    ]
    for name, field in (route.query or {}).items():
        parameters.append({"name": name, "in": "query", "required": field.default is REQUIRED, "schema": schema(field)})
    if "nonce" in (route.body or {}):
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": text})
    words = re.findall(r"\w+", route.path.removeprefix(PREFIX))
    operation: dict[str, Any] = {
        "operationId": "_".join([route.method.lower(), *words]),
        "tags": words[:1],
        "summary": route.summary,
        "description": f"Needs the role `{route.role}`, or a higher one.",
        "parameters": parameters,
        "responses": {
            "200": {"description": "The answer.", "content": {route.gives: {"schema": schemas.of(route.answer)}}},
            "default": {
                "description": "A refusal.",
                "content": {JSON: {"schema": {"$ref": "#/components/schemas/Refusal"}}},
            },
        },
    }
    if route.method != "GET":
        body = _object(route.body) if route.takes == JSON else text | {"format": "binary"}
        operation["requestBody"] = {"content": {route.takes: {"schema": body}}}
    return operation


def _object(fields: Fields | None) -> dict[str, Any]:
    if fields is None:
        return {}
    return {
        "type": "object",
        "properties": {name: schema(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.default is REQUIRED],
        "additionalProperties": False,
    }
