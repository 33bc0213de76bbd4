"""Checks a JSON Schema that a sender gives, and then the answer against it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json

from threadline.core.errors import UsageError
from threadline.core.text import one_line
from threadline.core.turn import Ending, failed
from threadline.system.budget import within_budget

MAX_SCHEMA_BYTES = 64 * 1024
CHECK_TIMEOUT = 2  # Seconds of CPU time, since a schema's pattern can run away.

_OPENING = re.compile(r"[\[{]")
_FENCED = re.compile(r"^ {0,3}```[\w ]*\r?\n(.*?)^ {0,3}```", re.DOTALL | re.MULTILINE)


def check(schema: dict[str, Any]) -> None:
    import jsonschema  # Imported here, since it would slow every start of the daemon.

    if len(json.dumps(schema)) > MAX_SCHEMA_BYTES:
        raise UsageError("bad_schema", "The schema is over 64 KiB. Send a smaller one.")
    try:
        _validator(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        why = f"That isn't a valid JSON Schema: at {error.json_path}, {error.message}"
        raise UsageError(
            "bad_schema", f"{one_line(why, 300)}. Correct it and send again."
        ) from None
    except RecursionError:
        raise UsageError("bad_schema", "The schema is nested too deeply. Flatten it.") from None
    if (target := _unresolved_reference(schema)) is not None:
        why = (
            f"The schema refers to {one_line(target, 100)}, which isn't in it. Nothing is fetched."
        )
        raise UsageError("bad_schema", f"{why} Put that part under $defs.")


def apply(schema: dict[str, Any], ending: Ending) -> Ending:
    """Adds the answer's JSON to the ending, or fails it. A question is no answer yet."""
    if ending.state != "answered" or ending.needs_input:
        return ending
    reply = ending.reply or ""
    too_slow = _unfit("checking it takes too long")
    return within_budget(lambda: _checked(schema, reply, ending), CHECK_TIMEOUT) or too_slow


def _checked(schema: dict[str, Any], reply: str, ending: Ending) -> Ending:
    import jsonschema
    from referencing.exceptions import Unresolvable

    misfits = []
    for value in _values(reply):
        try:
            error = jsonschema.exceptions.best_match(_validator(schema).iter_errors(value))
        except (Unresolvable, RecursionError, re.error, OverflowError) as why:
            return _unfit(f"the schema can't be applied ({why})")
        if error is None:
            return ending.model_copy(update={"data": json.dumps(value)})
        misfits.append(f"at {error.json_path}, {error.message}")
    return _unfit(misfits[0] if misfits else "it isn't JSON")


def _values(reply: str) -> Iterator[Any]:
    """Models often put their JSON in a code block, or between sentences."""
    for text in (reply, *_FENCED.findall(reply)[::-1], *_between_sentences(reply)):
        with suppress(ValueError):
            json.dumps(value := from_json(text, allow_inf_nan=False), allow_nan=False)
            yield value


def _between_sentences(reply: str) -> Iterator[str]:
    """The objects and arrays that begin a line or end the reply. None is part of another."""
    end = 0
    for start in islice(_OPENING.finditer(reply), 100):
        if (at := start.start()) < end:
            continue
        try:
            end = json.JSONDecoder().raw_decode(reply, at)[1]
        except json.JSONDecodeError as error:
            end = error.pos + 1
            continue
        except (ValueError, RecursionError):
            return
        if at == 0 or reply[at - 1] == "\n" or not reply[end:].strip(" .\r\n"):
            yield reply[at:end]


def _unfit(why: str) -> Ending:
    return failed("schema_mismatch", f"The answer doesn't fit the schema: {one_line(why, 400)}.")


def _validator(schema: dict[str, Any]) -> Any:
    import jsonschema
    import referencing

    named = schema if isinstance(schema.get("$schema"), str) else {}
    kind = jsonschema.validators.validator_for(named, default=jsonschema.Draft202012Validator)
    return kind(schema, registry=referencing.Registry())  # The default would fetch a $ref's URL.


def _unresolved_reference(schema: dict[str, Any]) -> str | None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    named = isinstance(schema.get("$schema"), str)
    root = (
        Resource.from_contents(schema, DRAFT202012)
        if named
        else DRAFT202012.create_resource(schema)
    )
    parts = [(root, Registry[Any]().resolver_with_root(root))]
    for part, resolver in parts:  # The loop also visits the parts that it appends.
        if isinstance(part.contents, dict) and isinstance(target := part.contents.get("$ref"), str):
            try:
                resolver.lookup(target)
            except (Unresolvable, ValueError, TypeError):
                return target
        parts += [(inner, resolver.in_subresource(inner)) for inner in part.subresources()]
    return None
