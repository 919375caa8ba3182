"""The rates as an SVG bar chart."""

_WIDTH, _LABELS, _LONGEST_BAR, _BAR, _GROUP, _TOP = 720, 210, 440, 14, 42, 44
_SERIES = (("kube-scheduler", "#999999"), ("policysched", "#0072b2"))


def bar_chart(rows):
    """Each row is a title, kube-scheduler's rate and ours."""
    scale = _LONGEST_BAR / max(rate for _, *rates in rows for rate in rates)
    height = _TOP + _GROUP * len(rows)
    parts = [f'<rect width="{_WIDTH}" height="{height}" fill="white"/>']
    parts.append(_text(_LABELS - 10, 24, "Pods bound per second", "end", 'font-weight="bold"'))
    for position, (name, colour) in enumerate(_SERIES):
        left = _LABELS + 140 * position
        parts += [_bar(left, 13, _BAR, colour), _text(left + _BAR + 6, 24, name)]
    for index, (title, *rates) in enumerate(rows):
        top = _TOP + _GROUP * index
        parts.append(_text(_LABELS - 10, top + _BAR + 5, title, "end"))
        for position, (rate, (_, colour)) in enumerate(zip(rates, _SERIES, strict=True)):
            y, length = top + (_BAR + 2) * position, round(rate * scale)
            parts += [
                _bar(_LABELS, y, length, colour),
                _text(_LABELS + length + 6, y + 11, f"{rate:,.0f}"),
            ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def _bar(x, y, length, colour):
    return f'<rect x="{x}" y="{y}" width="{length}" height="{_BAR}" fill="{colour}"/>'


def _text(x, y, text, anchor="start", more=""):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{text}</text>'
