"""Builds agent cards. Cards are public, so they name no folder, harness or model."""

import threadline
from threadline.features.a2a.wire import Json


def card(name: str, base: str, about: str | None, *, legacy: bool) -> Json:
    """With `legacy`, a 0.3 client can read the card too."""
    url = f"{base}/agents/{name}"
    bindings = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
    usual = "Answers questions about its project, and does tasks in it."
    bearer: Json = {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
    shown: Json = {
        "name": name,
        "description": about or f"A Threadline agent. {usual} It remembers each context.",
        "version": threadline.__version__,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": version}
            for binding, version in bindings
        ],
        "capabilities": {"streaming": True, "pushNotifications": True},
        "securitySchemes": {"bearer": bearer},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": ["text/plain", "application/json", "*/*"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [
            {"id": "converse", "name": "Converse", "description": about or usual, "tags": ["code"]}
        ],
    }
    if legacy:
        bearer |= {"type": "http", "scheme": "Bearer"}
        shown |= {"url": url, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
        shown |= {"security": [{"bearer": []}]}
    return shown
