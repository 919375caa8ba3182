"""Each command's structs against its schema: the same keys, with types that the schema allows."""

import enum
import importlib
import types
import typing

import msgspec
import pytest

from policysched._files import load_schema

COMMANDS = ["diff", "explain", "queues", "replay", "simulate", "status", "validate"]
KINDS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    types.NoneType: "null",
    list: "array",
    dict: "object",
}


def choices(hint):
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def kind_of(hint):
    origin = typing.get_origin(hint) or hint
    if origin is typing.Literal or issubclass(origin, enum.StrEnum):
        return "string"
    return "object" if issubclass(origin, msgspec.Struct) else KINDS[origin]


def parts_of(schema, root):
    """The schema and those that it refers to, which all describe one value."""
    yield schema
    if "$ref" in schema:
        section, name = schema["$ref"].split("/")[1:]
        yield from parts_of(root[section][name], root)
    for each in schema.get("allOf", []) + schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from parts_of(each, root)


def mismatches(hints, schemas, root, path):
    parts = [part for each in schemas for part in parts_of(each, root)]
    hints = [each for hint in hints for each in choices(hint) if each is not msgspec.UnsetType]
    allowed = {"string" for each in parts if "enum" in each}
    for each in parts:
        named = each.get("type", [])
        allowed.update([named] if isinstance(named, str) else named)
    if extra := set(map(kind_of, hints)) - allowed:
        yield f"{path} may be {extra}"

    for origin, keyword in ((list, "items"), (dict, "additionalProperties")):
        if inner := [typing.get_args(e)[-1] for e in hints if typing.get_origin(e) is origin]:
            described = [each[keyword] for each in parts if keyword in each]
            yield from mismatches(inner, described, root, f"{path}[]")

    structs = [
        {field.encode_name: field.type for field in msgspec.structs.fields(each)}
        for each in hints
        if hasattr(each, "__struct_fields__")
    ]
    properties = [each.get("properties", {}) for each in parts]
    ours, theirs = set().union(*structs), set().union(*properties)
    if ours != theirs:
        yield f"{path} has on one side only {sorted(ours ^ theirs)}"
    for key in {key for each in parts for key in each.get("required", [])}:
        if any(msgspec.UnsetType in choices(e.get(key, msgspec.UnsetType)) for e in structs):
            yield f"{path}.{key} may be left out"
    for key in sorted(ours & theirs):
        fields, described = ([e[key] for e in side if key in e] for side in (structs, properties))
        yield from mismatches(fields, described, root, f"{path}.{key}")


def output_of(command):
    module = importlib.import_module(f"policysched._output.{command}")
    return getattr(module, f"{command.title()}Output")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_structs_and_the_schema_agree(command):
    schema = load_schema(command)
    assert list(mismatches([output_of(command)], [schema], schema, command)) == []


def test_a_key_or_a_type_that_differs_is_found():
    schema = load_schema("validate")
    diagnostic = schema["properties"]["diagnostics"]["items"]
    diagnostic["properties"]["hint"] = diagnostic["properties"].pop("code")
    diagnostic["properties"]["help"]["type"] = "string"
    diagnostic["required"].append("hint")
    assert list(mismatches([output_of("validate")], [schema], schema, "")) == [
        ".diagnostics[] has on one side only ['code', 'hint']",
        ".diagnostics[].hint may be left out",
        ".diagnostics[].help may be {'null'}",
    ]
