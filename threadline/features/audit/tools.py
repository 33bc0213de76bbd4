"""The tool with which a session recovers its audited task."""

from pydantic import Field

from threadline.api.tools import Tool
from threadline.core.models import Thread
from threadline.core.text import excerpt
from threadline.features.audit.audits import Audits
from threadline.router.service import Router


class Recover(Tool):
    """Get back your audited task's state and last actions."""

    what: str | None = Field(None, description="full for the whole trail, or an audit's id")
    level: int = Field(1, ge=0, le=2, description="0 lists audits; 2 the owner's corrections")

    async def run(self, router: Router, audits: Audits, thread: Thread) -> str:
        audits.prepare()
        found = await audits.recover(thread, self.what, self.level, thread.access)
        return excerpt(found["text"], router.config.threads.history_limit)
