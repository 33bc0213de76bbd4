"""Answers that must fit a JSON Schema."""

import json

import pytest

from threadline.client import UsageError
from threadline.core.turn import Ending
from threadline.router import schemas

NUMBERS = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}}


def fitted(schema, reply):
    return schemas.apply(schema, Ending(state="answered", reply=reply))


@pytest.mark.parametrize(
    "reply",
    [
        *("[1]", " [1]\r\n", "```json\n[1]\n```", "Here:\n[1]", "```\n[1]\n```\nDone."),
        *("Here it is: [1]", "[1]\nAnything else?", "```json\n[1]\n```\nOr:\n```\n42\n```"),
    ],
)
def test_the_json_is_found_in_an_untidy_answer(reply):
    assert json.loads(fitted(NUMBERS, reply).data) == [1]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("No.", "isn't JSON"),
        ("See [1] for more.", "isn't JSON"),
        ('{"cut": [1]', "isn't JSON"),
        ('It is {"a": [1]}', "not of type"),
        ("[NaN]", "isn't JSON"),
        ('[1, "a"]', "at $[1]"),
        ("[" * 5000, "isn't JSON"),
    ],
    ids=range(7),
)
def test_an_answer_that_does_not_fit_fails_with_the_reason(reply, why):
    assert why in fitted(NUMBERS, reply).error.message


@pytest.mark.parametrize(
    "schema",
    [
        *({"type": "list"}, {"$ref": "http://127.0.0.1:1/x"}, {"const": "x" * 70_000}),
        *({"items": {"$ref": "#/$defs/none"}}, {"$id": "http://127.0.0.1:1/", "$ref": "other"}),
    ],
    ids=range(5),
)
def test_a_bad_schema_is_refused_before_anything_is_stored(world, schema):
    with pytest.raises(UsageError) as raised:
        world.client.send(str(world.folder), "Hi", schema=schema)
    assert (raised.value.code, world.client.threads()) == ("bad_schema", [])


def test_data_that_looks_like_a_reference_is_none():
    schemas.check(schema := {"const": {"$ref": "a"}})
    assert fitted(schema, '{"$ref": "a"}').state == "answered"


def test_a_message_with_a_schema_has_a_turn_of_its_own_and_keeps_it_in_a_retry(world):
    world.hold("MK-a")
    before, asked = world.send("MK-b"), world.client.send("demo", "MK-c", schema=NUMBERS)["id"]
    world.model.release("gate")
    assert world.final(before)["reply"] == "seen: MK-a MK-b"
    unfit = world.final(asked)
    assert (unfit["error"]["code"], unfit["data"]) == ("schema_mismatch", None)
    assert unfit["artifacts"][0]["parts"] == [{"text": "seen: MK-a MK-b MK-c"}]
    world.model.prompter = lambda request: "[[say [0] ]]"
    assert world.final(world.client.retry(asked)["id"])["data"] == [0]
