"""The OpenAPI description, arranged for a page that needs no script."""

from typing import Any

Schema = dict[str, Any]


def describe_api(openapi: Schema) -> dict[str, Any]:
    operations = [
        {
            "method": method.upper(),
            "path": path,
            "description": operation["description"],
            "parameters": [
                _describe_field(field["name"], field["schema"], field["required"])
                for field in operation.get("parameters", [])
            ],
            "body": _describe_type(_get_json_schema(operation["requestBody"])) if "requestBody" in operation else None,
            "response": _describe_type(_get_json_schema(operation["responses"]["200"])),
        }
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
    ]
    schemas = {
        name: {
            "description": schema.get("description", ""),
            "fields": [_describe_field(key, field, False) for key, field in schema["properties"].items()],
        }
        for name, schema in openapi["components"]["schemas"].items()
    }
    return {"operations": operations, "schemas": schemas}


def _get_json_schema(message: Schema) -> Schema:
    schema: Schema = message["content"]["application/json"]["schema"]
    return schema


def _describe_field(name: str, schema: Schema, required: bool) -> Schema:
    return {
        "name": name,
        "type": _describe_type(schema),
        "required": required,
        "description": schema.get("description", ""),
    }


def _describe_type(schema: Schema) -> list[str]:
    """Return the type as words. The template links those that name a schema."""
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        return _describe_type(schema["anyOf"][0])  # the other is null
    if "enum" in schema:
        return [", ".join(schema["enum"])]
    if schema["type"] == "array":
        return ["list of", *_describe_type(schema["items"])]
    return [schema.get("format") or schema["type"]]
