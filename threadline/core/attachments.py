"""The limits on a message's files, and how a model is shown each kind of file."""

from collections.abc import Sequence

from threadline.core.errors import UsageError

MAX_FILES = 20
MAX_BYTES = 10 * 1024 * 1024  # Of one message's files together.
MAX_INLINE_BYTES = 32 * 1024  # Text up to this size goes into the prompt.

# The formats that models accept. A WebP file has its size between "RIFF" and "WEBP".
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "png",
    b"\xff\xd8\xff": "jpeg",
    b"GIF87a": "gif",
    b"GIF89a": "gif",
}


def check_sizes(sizes: Sequence[int]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
        why = f"A message may have {MAX_FILES} attachments, of {MAX_BYTES >> 20} MiB together."
        raise UsageError("message_too_large", f"{why} Send fewer, or name their paths in the text.")


def image_format(content: bytes) -> str | None:
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return "webp"
    return next((name for start, name in _SIGNATURES.items() if content.startswith(start)), None)


def inline_text(content: bytes) -> str | None:
    """The file's text, if it is short UTF-8."""
    if len(content) > MAX_INLINE_BYTES or b"\0" in content:
        return None
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None
