"""One HTML page that holds no script and loads nothing. Every string is escaped here, unless it is Markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from emberboost.base.text import printable

_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em; color: #222;
  background: #fff; }}
h1, h3, p {{ overflow-wrap: anywhere; }}
h2 {{ margin-top: 1.8em; border-bottom: 1px solid #ddd; }}
h3 {{ font-size: 1em; margin: 0; }}
p {{ max-width: 50em; }}
.table {{ overflow-x: auto; margin: 1em 0; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
td, th {{ text-align: left; vertical-align: top; padding: .2em 1.6em .2em 0; border-bottom: 1px solid #eee; }}
td {{ max-width: 40em; overflow-wrap: break-word; }}
.table + .figures {{ margin-top: 1.5em; }}
tr:has(th) ~ tr td {{ white-space: nowrap; }}
figure {{ margin: 0; break-inside: avoid; }}
figure p {{ margin: 0; color: #666; font-size: .9em; }}
.figures {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); gap: 1.5em 2em; }}
svg {{ display: block; width: 100%; max-width: 480px; height: auto; }}
.better, .unclear, .worse {{ font-size: 1.15em; padding: .7em 1em; border-left: 5px solid; }}
.better {{ background: #e9f6ec; border-color: #2e8b47; }}
.unclear {{ background: #fdf5dd; border-color: #c79500; }}
.worse {{ background: #fdeaea; border-color: #c0392b; }}
@media (max-width: 600px) {{
  table {{ font-size: 12px; }}
  td, th {{ padding-right: .7em; }}
  tr:has(th) ~ tr td {{ white-space: normal; }}
}}
</style></head><body>
<h1>{title}</h1>
{body}
</body></html>
"""


class Markup(str):
    """HTML that this package wrote."""


def page(title: str, sections: Iterable[Markup]) -> str:
    return _PAGE.format(title=_escape(title), body="\n".join(sections))


def section(title: str, *parts: str) -> Markup:
    """A part that is plain text becomes a paragraph."""
    body = (part if isinstance(part, Markup) else paragraph(part) for part in parts if part)
    return Markup(_element("h2", title) + "\n".join(body))


def paragraph(text: str, style: str = "") -> Markup:
    return Markup(f'<p class="{_escape(style)}">{_escape(text)}</p>')


def table(rows: Sequence[Sequence[str]], has_header: bool = True) -> Markup:
    tags = ["th" if has_header else "td"] + ["td"] * (len(rows) - 1)
    lines = ("".join(_element(tag, cell) for cell in row) for tag, row in zip(tags, rows, strict=False))
    return Markup(f'<div class="table"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>')


def figure(title: str, svg: Markup, note: str = "") -> Markup:
    return Markup(f"<figure>{_element('h3', title)}{svg}{_element('p', note)}</figure>")


def figures(drawn: Iterable[Markup]) -> Markup:
    return Markup(f'<div class="figures">{"".join(drawn)}</div>')


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{_escape(text)}</{tag}>"


def _escape(text: str) -> str:
    return html.escape(printable(text))
