"""The OpenAPI description of /predict, with the model's own columns and none of its values."""

from typing import Any

from farflung.encoding.plan import Plan

_TYPES = {
    "number": ["number", "string", "null"],
    "category": ["string", "number", "boolean", "null"],
    "place": ["number", "string", "null"],
    "vector": ["array", "null"],
    "date": ["string", "null"],
}
_RESULT = {
    "score": {"type": "number", "description": "Higher is more outlying."},
    "outlier": {"type": "boolean"},
    "p_value": {"type": "number", "description": "The chance that a normal row scores as high."},
    "p_is_bound": {"type": "boolean", "description": "From a solving set: the p-value is only an upper bound."},
    "why": {"type": ["string", "null"], "description": "For a flagged row, if reasons were asked for."},
}


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def predict_operation(plan: Plan, most_rows: int) -> dict[str, Any]:
    required = [name for name in plan.names if name not in plan.loose]
    row = _object({column.name: {"type": _TYPES[column.kind]} for column in plan.compared}, required)
    rows = {"type": "array", "items": row, "maxItems": most_rows}
    results = {"type": "array", "items": _object(_RESULT, ["score", "outlier", "p_value"])}
    refusal = _json(_object({"detail": {"type": "string"}}, ["detail"]))
    return {
        "requestBody": {"required": True, **_json(_object({"rows": rows, "reasons": {"type": "boolean"}}, ["rows"]))},
        "responses": {
            "200": {"description": "A result for each row.", **_json(_object({"results": results}, ["results"]))},
            "401": {"description": "The bearer token is missing or wrong.", **refusal},
            "408": {"description": "The request took too long to arrive.", **refusal},
            "413": {"description": "The body is too large, or has too many rows.", **refusal},
            "422": {"description": "The body or one of its rows cannot be used.", **refusal},
            "503": {"description": "The service is shutting down, or out of memory.", **refusal},
        },
    }
