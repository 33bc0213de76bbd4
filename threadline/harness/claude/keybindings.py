"""Finds the key that the user's `keybindings.json` gives to an action of the input box."""

import json
from contextlib import suppress
from pathlib import Path

SUBMIT, CANCEL = "chat:submit", "chat:cancel"

_DEFAULTS = {"enter": SUBMIT, "escape": CANCEL}
_TMUX_NAMES = {"enter": "Enter", "escape": "Escape"}
_ALIASES = {"return": "enter", "esc": "escape"}
_CODES = {"enter": 13, "escape": 27, "tab": 9, "space": 32, "backspace": 127}
_MODIFIERS = {"shift": 1, "alt": 2, "opt": 2, "option": 2, "meta": 2, "ctrl": 4, "control": 4}
_MODIFIERS |= {"cmd": 8, "command": 8, "super": 8, "win": 8}


def path(config_dir: Path) -> Path:
    return config_dir / "keybindings.json"


def keys_for(config_dir: Path, action: str) -> list[str] | None:
    """The arguments for tmux's send-keys, or None if no key that tmux can send does that."""
    for chord, bound in (_DEFAULTS | _users_bindings(config_dir)).items():
        keys = [_encoded(stroke) for stroke in chord.split()]
        if bound == action and keys and all(keys):
            return keys
    return None


def _users_bindings(config_dir: Path) -> dict[str, object]:
    bindings: dict[str, object] = {}
    # Claude ignores a file that it can't make sense of.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        for block in json.loads(path(config_dir).read_bytes())["bindings"]:
            for chord, action in block["bindings"].items() if block["context"] == "Chat" else ():
                bindings[_ALIASES.get(chord.lower(), chord.lower())] = action
    return bindings


def _encoded(stroke: str) -> str:
    """Encodes a key in the CSI u form, which has all modifiers. Claude reads it in any terminal."""
    if stroke in _TMUX_NAMES:
        return _TMUX_NAMES[stroke]
    *modifiers, key = stroke.split("+")
    key = _ALIASES.get(key, key)
    code = ord(key) if len(key) == 1 else _CODES.get(key)
    if code is None or not set(modifiers) <= _MODIFIERS.keys():
        return ""
    return f"\x1b[{code};{1 + sum({_MODIFIERS[name] for name in modifiers})}u"
