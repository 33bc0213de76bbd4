"""Rewords the remedies of errors and waits for a page, which has buttons in place of commands."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

from threadline.core.errors import ThreadlineError

_BUTTONS = {
    "archive": "Archive",
    "cancel": "Cancel",
    "continue": "Continue",
    "finish": "Finish",
    "fork": "Fork",
    "merge": "Merge",
    "retry": "Retry",
    "review": "Review",
    "send": "Send",
    "stop": "Stop",
    "undo": "Undo",
}
_IN_THE_PAGE = "approvals|diff|inbox|show|threads"  # The page shows what these commands print.

# A remedy ends its text. A command that the text only quotes is left as it is.
_ARGUMENTS = r"(?: (?:--)?\w[\w-]*){0,3}\Z"
_TO_DO = re.compile(rf"( run| with)?: threadline ({'|'.join(_BUTTONS)})({_ARGUMENTS})")
_TO_READ = re.compile(rf" [A-Z][a-z ]{{1,30}}: threadline (?:{_IN_THE_PAGE}){_ARGUMENTS}")


def for_page(text: str) -> str:
    return _TO_DO.sub(_press, _TO_READ.sub("", text))


def _press(found: re.Match[str]) -> str:
    lead, command, arguments = found.groups()
    button = f"Cancel {command}" if arguments.endswith("--cancel") else _BUTTONS[command]
    words = {" run": " press", " with": " with", None: ": press"}[lead]
    where = " in that thread" if command == "cancel" else ""  # It may be another thread's turn.
    return f"{words} the {button} button{where}."


@web.middleware
async def reword_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ThreadlineError as error:
        error.message = for_page(error.message)
        raise
