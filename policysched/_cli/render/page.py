"""The frame of a report: one page that needs no network and no script."""

import html
from collections.abc import Iterable
from importlib.resources import files

from policysched._escaping import inert

_CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(title: str, caption: str, body: Iterable[str], more_style: str = "") -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>",
        f"<style>{style}{more_style}</style></head><body>",
        f'<h1>{title}</h1><p class="note">{escaped(caption)}</p>',
        *filter(None, body),
        "</body></html>",
    ]
    # In ASCII, the page survives whatever encoding the shell gives to stdout.
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode()


def escaped(text: str) -> str:
    return html.escape(inert(text))
