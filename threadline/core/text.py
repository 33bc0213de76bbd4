"""Validates messages and names, and makes other people's text safe to print."""

import re
from collections.abc import Sequence

from threadline.core.errors import UsageError

MAX_MESSAGE_BYTES = 1024 * 1024
MAX_NAME_LENGTH = 64

# Whole CSI and OSC sequences first, so that their parameters don't stay behind as text.
_UNPRINTABLE = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def too_large() -> UsageError:
    why = "The message is over 1 MiB. Put it in a file and name that file."
    return UsageError("message_too_large", why)


def not_text() -> UsageError:
    return UsageError("not_text", "The message isn't UTF-8 text. Save it as UTF-8 and send again.")


def most_json_values(data: bytes) -> int:
    """An upper bound, found without parsing. A parsed value takes up to 100 times its size."""
    return 1 + sum(map(data.count, (b",", b"[", b"{")))


def check_message(text: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise not_text() from None
    if size > MAX_MESSAGE_BYTES:
        raise too_large()
    if "\0" in text:
        raise not_text()
    if not text.strip():
        raise UsageError("empty_message", "The message is empty. Give it some text.")


def check_name(name: str) -> str:
    """Validates a name, and returns it as it is stored: in lower case."""
    if not re.fullmatch(rf"(?!-)[A-Za-z0-9_-]{{1,{MAX_NAME_LENGTH}}}", name):
        remedy = f"Use up to {MAX_NAME_LENGTH} letters, digits, _ and -, with no - first."
        raise UsageError("bad_name", f"{one_line(name, 70)!r} can't be a name. {remedy}")
    if re.fullmatch(r"t-[0-9a-f]{12}", name.lower()):
        raise UsageError("bad_name", f"{name} looks like a thread id. Choose another name.")
    return name.lower()


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


def is_folder(target: str) -> bool:
    return target in (".", "..") or ("/" in target and not is_url(target))


def printable(text: str) -> str:
    """The text without control characters and escape sequences."""
    return re.sub(_UNPRINTABLE, "", text)


def escape_invisible(text: str) -> str:
    """Escapes invisible characters, so that a person sees all of what they are asked to allow."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text.lstrip()[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def excerpt(text: str, length: int) -> str:
    """Shortens long text to its start and its end."""
    half = max(length // 2, 1)
    return text if len(text) <= length else f"{text[:half]}\n[… left out …]\n{text[-half:]}"


def cut_middle(text: str, length: int) -> str:
    """Fits text into `length` characters, and marks how many are left out of its middle."""
    if len(text) <= length:
        return text
    mark = "\n[… {:,} characters left out …]\n"
    half = (length - len(mark.format(len(text)))) // 2
    return text[:half] + mark.format(len(text) - 2 * half) + text[-half:]


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry but UTF-8, and so the database, can't."""
    return re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def append_text(owner: object, attribute: str, text: str) -> None:
    """`+=` on an attribute copies the whole string. Python extends it in place only in a local."""
    whole = getattr(owner, attribute)
    setattr(owner, attribute, "")
    whole += text
    setattr(owner, attribute, whole)


def is_well_formed(text: str) -> bool:
    return well_formed(text) == text


def dollars(amount: float) -> str:
    return f"${amount:.{2 if amount >= 0.1 else 4}f}"


def escape_name(name: str) -> str:
    """Shows every character of a name, on one line."""
    return escape_invisible(name).replace("\n", r"\n")


def quoted(text: str, width: int) -> str:
    """Quotes a command in a sentence, on one line. Its own quotes and backslashes stay as typed."""
    return f"“{escape_invisible(one_line(text, width))}”"


def listed(paths: Sequence[str | bytes], most: int = 20) -> str:
    """Names files in a sentence."""
    names = (
        one if isinstance(one, str) else one.decode(errors="backslashreplace")
        for one in paths[:most]
    )
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(escape_name, names)) + more
