"""The parts of a message or an artifact that is more than text: data, links and files."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from threadline.core.attachments import image_format

_PUBLIC = {"text", "data", "url", "path", "filename", "media_type", "metadata"}
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|gif|webp)$", re.IGNORECASE)


class Part(BaseModel):
    """Text, a link, a file or else `data`. A file is in `raw` until it is saved at `path`."""

    text: str | None = None
    data: Any = None
    url: str | None = None
    raw: bytes | None = None
    path: str | None = None
    filename: str | None = None
    media_type: str | None = None
    metadata: dict[str, Any] | None = None

    def shown(self) -> dict[str, Any]:
        fields = {k: v for k, v in vars(self).items() if v is not None and k in _PUBLIC}
        return fields if fields.keys() & {"text", "url", "path"} else {"data": None, **fields}


class Artifact(BaseModel):
    """A result that an agent delivers besides its reply."""

    id: str
    name: str | None = None
    parts: list[Part]

    def shown(self) -> dict[str, Any]:
        return {"id": self.id, "name": self.name, "parts": [part.shown() for part in self.parts]}


def stored_name(part: Part) -> str:
    """A safe file name. The digest in front rules out hidden names and those a harness loads."""
    safe = re.sub(r"[^A-Za-z0-9._-]+", "_", re.split(r"[/\\]", part.filename or "")[-1])
    name = f"{hashlib.sha256(part.raw or b'').hexdigest()[:16]}-{safe[-80:] or 'file'}"
    # An agent's tools know an image by its ending.
    image = image_format(part.raw or b"")
    return f"{name}.{image}" if image and not _IMAGE_NAME.search(name) else name


def as_text(parts: Iterable[Part]) -> str:
    """The parts as text for a model. Text and data parts are unaltered."""
    return "\n".join(map(_as_text, parts))


def _as_text(part: Part) -> str:
    if part.text is not None:
        return part.text
    if part.url is not None:
        return f"Attached link: {part.url}"
    if part.path or part.raw is not None:
        return f"Attached file: {part.path or stored_name(part)}"
    return json.dumps(part.data, ensure_ascii=False)


def with_chunks(
    artifacts: list[Artifact], chunks: Iterable[tuple[Artifact, bool]]
) -> list[Artifact]:
    """Each chunk replaces the artifact with the same id, or extends it if its flag is set."""
    by_id = {one.id: one.model_copy(update={"parts": [*one.parts]}) for one in artifacts}
    for chunk, append in chunks:
        if append and chunk.id in by_id:
            by_id[chunk.id].parts.extend(chunk.parts)
        else:
            by_id[chunk.id] = chunk.model_copy(update={"parts": [*chunk.parts]})
    return list(by_id.values())


def describe_artifacts(artifacts: list[Artifact], *, files: bool = True) -> str:
    """Text to append to a reply. Turn `files` off for another machine, where paths are useless."""
    placeholder = Part(text="(A file, which stays on the agent's machine.)")
    return "".join(
        f"\n\nArtifact {json.dumps(artifact.name or artifact.id, ensure_ascii=False)}:\n"
        + as_text(placeholder if part.path and not files else part for part in artifact.parts)
        for artifact in artifacts
    )
