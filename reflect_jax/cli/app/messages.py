"""Adapts the library's messages to the page, which has controls in place of command-line options."""

import re

_REPLACEMENTS = {
    r" \([^()]*--[a-z][^()]*\)": "",
    r"swapping the layers": "“Keep the other layer”",
    r"swap the layers": "turn on “Keep the other layer”",
    r"\bclearnet\b": "ClearNet",
    r"^the bundled weights need color, and remove": "ClearNet needs color, and removes",
}


def rewrite_for_page(message: str) -> str:
    """`message` as a sentence that names no option."""
    for pattern, replacement in _REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."
