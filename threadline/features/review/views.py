"""Reviews and findings in the public shapes of `threadline.shapes`."""

import time

from threadline import shapes
from threadline.api.views import Json, changes, public, timestamp
from threadline.core.changes import summarise
from threadline.core.durations import format_duration
from threadline.features.review.models import Finding, Review
from threadline.features.review.reviews import Reviews
from threadline.router.hub import Hub


def finding(stored: Finding) -> Json:
    return {**public(stored, shapes.Finding), "start": stored.anchor.line, "end": stored.anchor.end}


def review(hub: Hub, reviews: Reviews, stored: Review, url: str) -> Json:
    store, thread = hub.store, hub.store.thread(stored.thread)
    own = [one for one in store.findings(stored.thread) if one.round == stored.round]
    return {
        **public(stored, shapes.Review),
        **public(stored.scope, shapes.Review),
        "thread_name": thread and thread.name,
        "url": url if stored.under_way else None,
        "waiting_on": _waiting_on(hub, reviews, stored),
        "changes": changes(*summarise([stored.diff])),
        "findings": [finding(one) for one in own],
        "open_findings": store.open_findings(stored.thread),
        "created_at": timestamp(stored.created_at),
        "ends_at": timestamp(stored.ends_at),
    }


def _waiting_on(hub: Hub, reviews: Reviews, stored: Review) -> Json | None:
    entry = hub.store.entry(stored.thread)
    if stored.state == "waiting" and reviews.at_work(stored):
        held_up = entry.waiting_on and entry.waiting_on.code != "starting"
        why = f" {entry.waiting_on.message}" if entry.waiting_on and held_up else ""
        return {"code": "turn", "message": f"The running turn has to finish first.{why}"}
    if (silent_at := reviews.silent_at(stored)) and silent_at <= time.time():
        silence = format_duration(hub.config.review.silence)
        return {"code": "page_silent", "message": f"No page has shown this review for {silence}."}
    return None
