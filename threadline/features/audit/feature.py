"""Adds audits to the daemon."""

import time
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from threadline import shapes
from threadline.api.feature import Feature, Job
from threadline.api.routing import Call, route
from threadline.api.tools import Toolset
from threadline.core.days import midnights
from threadline.core.models import Thread
from threadline.features.audit import report, tools
from threadline.features.audit.audits import Audits
from threadline.features.audit.recorder import Recorder
from threadline.features.audit.store import AuditStore
from threadline.harness.base import Check
from threadline.router.service import Router
from threadline.router.targets import find_thread
from threadline.store.database import Database

Moment = Annotated[float, Field(ge=0, lt=2**37)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Repeatable(BaseModel):
    id: str | None = Field(None, min_length=1, max_length=200)


class Start(Repeatable):
    task: Text
    utc_offset: int | None = Field(None, gt=-86400, lt=86400)


class Correction(Repeatable):
    text: Text


class Recover(BaseModel):
    what: str | None = Field(None, max_length=200)
    level: Literal["0", "1", "2"] = "1"


class Report(BaseModel):
    date: Annotated[date, Field(ge=date(1971, 1, 1), le=date(5999, 1, 1))]
    review: bool = False
    # In the caller's time zone, from seven days before the date to the end of the date.
    midnights: list[Moment] | None = Field(None, min_length=9, max_length=9)


class AuditFeature(Feature):
    """Serves the audit's routes and its tool, and runs the recorder."""

    tool_prefix = "audit"

    def __init__(self, router: Router, db: Database) -> None:
        self._router, self._store = router, AuditStore(db)
        self._recorder = Recorder(router, self._store, router.scrubber)
        self._audits = Audits(router, self._store, self._recorder)
        router.add_provider("audit", self._audits)

    def jobs(self) -> dict[str, Job]:
        return {"audit": self._recorder.run}

    def checks(self) -> list[Check]:
        if self._router.config.audit.enabled or not (found := self._recorder.audited_threads()):
            return []
        why = f"Auditing is off while {found[0].label} has an open audit, so no event expires."
        remedy = "Set audit.enabled, and end the audit with: threadline audit end"
        return [Check(name="audit", status="warning", message=f"{why} {remedy} {found[0].label}")]

    def tools(self, thread: Thread) -> Toolset:
        toolset: Toolset = {"audit_recover": (tools.Recover, (self._router, self._audits, thread))}
        return toolset if self._audits.serves(thread) else {}

    async def add_to_conversation(self, shown: shapes.Conversation, thread: Thread) -> None:
        if self._audits.serves(thread) and thread.id in self._recorder.current:
            shown["audit"] = self._recorder.current[thread.id]

    @route("POST", "/threads/{thread}/audit")
    async def start_audit(self, call: Call) -> shapes.AuditStart:
        asked = call.body(Start)
        self._audits.prepare()
        offset = time.localtime().tm_gmtoff if asked.utc_offset is None else asked.utc_offset
        return await self._audits.start(call.thread(), asked.task, asked.id, offset)

    @route("POST", "/audits/{audit}/corrections")
    async def correct(self, call: Call) -> shapes.AuditRecord:
        asked = call.body(Correction)
        self._audits.prepare()
        return self._audits.correct(call.words["audit"], asked.text, asked.id)

    @route("POST", "/audits/{audit}/end")
    async def end(self, call: Call) -> shapes.AuditEnd:
        asked = call.body(Repeatable)
        self._audits.prepare()
        return await self._audits.end(call.words["audit"], asked.id)

    @route("GET", "/audits/{audit}")
    async def recover(self, call: Call) -> shapes.Recovery:
        asked, word = call.query(Recover), call.words["audit"]
        self._audits.prepare()
        if audit := self._store.audit(word.lower()):
            return await self._audits.recover(audit, asked.what or audit.id, int(asked.level))
        thread = find_thread(self._store, word)
        return await self._audits.recover(thread, asked.what, int(asked.level))

    @route("POST", "/audit-report")
    async def daily_report(self, call: Call) -> shapes.AuditReport:
        asked = call.body(Report)
        self._audits.prepare()
        bounds = sorted(asked.midnights or midnights(asked.date))
        bounds = bounds if asked.review else bounds[-2:]
        return await report.build(self._router, self._store, asked.date, bounds)
