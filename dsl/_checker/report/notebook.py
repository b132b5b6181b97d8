"""How a report looks in a notebook."""

import re

from dsl._core.markup import escape, output, preformatted

_PAINTED = re.compile(r"\x1b\[1;(\d+)m(.*?)\x1b\[0m")
_INKS = {"31": "#e0403a", "32": "#2a9648", "33": "#b97c00", "34": "#4a86d8", "35": "#a862d0"}
"""For each of the terminal's colours, one that can be read on both white and black."""


def as_html(painted: str) -> str:
    """From the text for a terminal, in which every escape sequence is ours."""
    plain, *rest = _PAINTED.split(painted)
    marked = (
        f'<b style="color:{_INKS[ink]}">{escape(text)}</b>{escape(after)}'
        for ink, text, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    )
    return output(preformatted(escape(plain) + "".join(marked)))
