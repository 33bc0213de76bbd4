"""Audit sessions and their reports."""

import time
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from threadline.api.routing import Call, Routes
from threadline.core.days import midnights
from threadline.features.audit import report
from threadline.features.audit.audits import Audits
from threadline.router.targets import find_thread

routes = Routes()

Moment = Annotated[float, Field(ge=0, lt=2**37)]


class Repeatable(BaseModel):
    id: str | None = Field(None, min_length=1, max_length=200)


class Start(Repeatable):
    task: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    utc_offset: int | None = Field(None, gt=-86400, lt=86400)


class Correction(Repeatable):
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Recover(BaseModel):
    what: str | None = Field(None, max_length=200)
    level: Literal["0", "1", "2"] = "1"


class Report(BaseModel):
    date: Annotated[date, Field(ge=date(1971, 1, 1), le=date(5999, 1, 1))]
    review: bool = False
    # From that of seven days before to that at its end. The daemon's time zone may be another.
    midnights: list[Moment] | None = Field(None, min_length=9, max_length=9)


def _audits(call: Call) -> Audits:
    call.services.audits.ready()
    return call.services.audits


@routes("POST", "/threads/{thread}/audit")
async def start(call: Call) -> object:
    asked, audits = await call.body(Start), _audits(call)
    offset = time.localtime().tm_gmtoff if asked.utc_offset is None else asked.utc_offset
    return await audits.start(call.thread(), asked.task, asked.id, offset)


@routes("POST", "/audits/{audit}/corrections")
async def correct(call: Call) -> object:
    asked = await call.body(Correction)
    return _audits(call).correct(call.word("audit"), asked.text, asked.id)


@routes("POST", "/audits/{audit}/end")
async def end(call: Call) -> object:
    asked = await call.body(Repeatable)
    return await _audits(call).end(call.word("audit"), asked.id)


@routes("GET", "/audits/{audit}")
async def recover(call: Call) -> object:
    asked, audits = call.query(Recover), _audits(call)
    if audit := call.store.audit(call.word("audit").lower()):
        return await audits.recover(audit, asked.what or audit.id, int(asked.level))
    thread = find_thread(call.store, call.word("audit"))
    return await audits.recover(thread, asked.what, int(asked.level))


@routes("POST", "/audit-report")
async def daily(call: Call) -> object:
    asked, audits = await call.body(Report), _audits(call)
    bounds = sorted(asked.midnights or midnights(asked.date))
    bounds = bounds if asked.review else bounds[-2:]
    return await report.build(call.router.hub, audits.recorder.scrub, asked.date, bounds)
