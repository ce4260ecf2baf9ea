# These are run by `make mutants`, and hold no doctests for `make test` to collect.
collect_ignore = [
    "__main__.py",
    "areas.py",
    "cells.py",
    "changes.py",
    "records.py",
    "report.py",
    "trials.py",
]
