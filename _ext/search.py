"""A Sphinx extension that replaces Sphinx's search with a Pagefind index.

Pagefind ranks whole files, so each section, claim, theorem, reference and entry of the
library's manual is written to a temporary file of its own, with the URL of its anchor.
``_templates/search-dialog.html`` shows the results.
"""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from html import escape
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bs4 import BeautifulSoup, Tag
from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder

from .tex_text import convert_tex

# The listings of claims repeat the chapters, and a cell's code and numbers are not prose.
_EXCLUDED = (
    "script, style, form, button, .headerlink, .toctree-wrapper, .claims, .erratum, "
    ".cell_input, details.hide, .cell_output pre, .cell_output table, .slider, "
    "[data-pagefind-ignore]"
)
_BLOCKS = "p, div, li, dt, dd, td, th, br, figcaption"
# A section that explains a term should rank above the claims that use it.
_CLAIM_WEIGHT = 0.4


class SearchRecord(NamedTuple):
    """One search result. ``anchor`` is the id of the element at which it opens."""

    anchor: str
    title: str
    text: str


def _get_text(element: Tag) -> str:
    return " ".join(element.get_text().split())


def _pop_text(parent: Tag, selector: str) -> str:
    """Remove the first match of ``selector`` from ``parent``, and return its text."""
    return _get_text(parent.select(selector, limit=1)[0].extract())


def _reduce_to_prose(article: Tag) -> None:
    for element in article.select(_EXCLUDED):
        element.extract()
    for formula in article.select(".math"):
        tex = formula.get_text().strip().removeprefix(r"\(").removesuffix(r"\)")
        formula.string = convert_tex(tex) if formula.name == "span" else "…"
    for block in article.select(_BLOCKS):
        block.insert_before(" ")
        block.insert_after(" ")


def _pop_claims(article: Tag) -> Iterator[SearchRecord]:
    for claim in article.select(".claim"):
        ids = claim.extract().select("[id^='claim-']")
        source = _get_text(claim).rpartition("Source: ")[2]
        title = f"{', '.join(map(_get_text, ids))}: {source}"
        yield SearchRecord(str(ids[0]["id"]), title, _get_text(claim))


def _pop_blocks(article: Tag, selector: str, title_selector: str) -> Iterator[SearchRecord]:
    """Remove each match of ``selector``, and yield its record. Inner matches come first."""
    for block in reversed(article.select(selector)):
        anchor = block.get("id") or block.select("[id]", limit=1)[0]["id"]
        title = _pop_text(block.extract(), title_selector)
        yield SearchRecord(str(anchor), title, _get_text(block))


def extract_records(html: str) -> list[SearchRecord]:
    """Return the records of one built page. The last is the page's top section."""
    article = BeautifulSoup(html, "html.parser").select("article.bd-article")[0]
    _reduce_to_prose(article)
    return [
        *_pop_claims(article),
        *_pop_blocks(article, ".proof[id]:has(> p > .caption-number)", ".admonition-title"),
        *_pop_blocks(article, "div.citation[id]", ".label"),
        *_pop_blocks(article, "dl.py:has(> dt[id])", ".sig-name"),
        *_pop_blocks(article, "section[id]:has(> :is(h1, h2, h3))", "h1, h2, h3"),
    ]


def _format_record(record: SearchRecord, page_url: str, page_title: str) -> str:
    """Return the HTML document from which Pagefind indexes ``record``."""
    metadata = {
        "title": record.title,
        "page": page_title,
        "target": f"{page_url}#{record.anchor}",
    }
    head = "".join(
        f'<meta data-pagefind-meta="{key}[content]" content="{escape(value)}">'
        for key, value in metadata.items()
    )
    weight = _CLAIM_WEIGHT if record.anchor.startswith("claim-") else 1
    text = escape(record.text or record.title, quote=False)
    body = f'<p data-pagefind-weight="{weight}">{text}</p>'
    return f'<html lang="en"><head>{head}</head><body>{body}</body></html>'


def write_index(site: Path, page_urls: list[str]) -> None:
    """Index the pages at ``page_urls``, relative to ``site``, in ``site/pagefind``."""
    output_directory = site / "pagefind"
    rmtree(output_directory, ignore_errors=True)  # its files are named by content hash
    pages = [(site / url).read_text(encoding="utf-8") for url in page_urls]
    with TemporaryDirectory() as directory, ProcessPoolExecutor() as pool:
        for page_index, records in enumerate(pool.map(extract_records, pages)):
            url = page_urls[page_index]
            for index, record in enumerate(records):
                Path(directory, f"{page_index}-{index}.html").write_text(
                    _format_record(record, url, records[-1].title), encoding="utf-8"
                )
        options = ["--silent", "--site", directory, "--output-path", str(output_directory)]
        subprocess.run([sys.executable, "-m", "pagefind", *options], check=True)


def _disable_sphinx_search(app: Sphinx) -> None:
    if isinstance(app.builder, StandaloneHTMLBuilder):
        app.builder.search = False


def _index_site(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        page_urls = [f"{page}.html" for page in sorted(app.env.all_docs)]
        write_index(Path(app.outdir), page_urls)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    app.connect("builder-inited", _disable_sphinx_search)
    app.connect("build-finished", _index_site)
    return {"parallel_read_safe": True}
