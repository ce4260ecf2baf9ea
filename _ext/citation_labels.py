"""A Sphinx extension that labels each reference as it is cited: [Liu et al., 2012].

It registers the bibliography style ``author_year``.
"""

import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from itertools import groupby
from string import ascii_lowercase
from unicodedata import normalize

import pybtex.plugin
from pybtex.database import Entry
from pybtex.plugin import register_plugin
from pybtex.style.formatting.unsrt import Style
from pybtex.style.labels import BaseLabelStyle
from pybtex.style.sorting import BaseSortingStyle
from sphinx.application import Sphinx
from sphinxcontrib.bibtex.style.referencing.basic_author_year import (
    BasicAuthorYearParentheticalReferenceStyle,
)

_CITATION_STYLE = BasicAuthorYearParentheticalReferenceStyle()


def _get_authors_and_year(entry: Entry) -> tuple[str, str]:
    """Return the authors as a citation names them, and the year without a suffix."""
    template = _CITATION_STYLE.person.author_or_editor_or_title(full=False)
    authors = template.format_data({"entry": entry, "style": _CITATION_STYLE})
    # An incremental build reuses the entries, with the suffixes of the previous build.
    year = re.sub(r"[a-z]$", "", entry.fields.get("year", "n.d."))
    return authors.render_as("text"), year


def _make_sort_key(entry: Entry) -> tuple[str, str, str]:
    authors, year = _get_authors_and_year(entry)
    return normalize("NFKD", authors).casefold(), year, entry.key


class _SortingStyle(BaseSortingStyle):
    def sort(self, entries: Iterable[Entry]) -> list[Entry]:
        return sorted(entries, key=_make_sort_key)


class _LabelStyle(BaseLabelStyle):
    def format_labels(self, sorted_entries: Iterable[Entry]) -> list[str]:
        """Return the labels. Entries that would share one get the years 2012a, 2012b."""
        labels = []
        for (authors, year), group in groupby(sorted_entries, _get_authors_and_year):
            entries = list(group)
            for index, entry in enumerate(entries):
                suffix = ascii_lowercase[index] if len(entries) > 1 else ""
                if suffix or "year" in entry.fields:
                    entry.fields["year"] = year + suffix  # citations read this field
                labels.append(f"{authors}, {year}{suffix}")
        return labels


class AuthorYearStyle(Style):
    """Pybtex's plain entries, sorted and labelled by authors and year."""

    default_label_style = _LabelStyle
    default_sorting_style = _SortingStyle


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    # Pybtex would scan every installed package for each citation.
    vars(pybtex.plugin)["entry_points"] = cache(entry_points)
    register_plugin("pybtex.style.formatting", "author_year", AuthorYearStyle)
    return {"parallel_read_safe": True}
