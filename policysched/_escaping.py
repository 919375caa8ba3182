"""Makes text from files and clusters safe to print."""

import re

_CI_COMMAND = re.compile(r"^ *:(?=:)|#(?=#(?:vso)?\[)")  # as CI runners find them in output


def inert(text: str) -> str:
    """Spells out the characters that a terminal or a log would act on, or would not show."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    if "#" not in text and "::" not in text:
        return text
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)
