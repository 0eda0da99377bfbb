"""One offline HTML page about one run, or several side by side."""

from rl.reporting.report.page import write_report

__all__ = ["write_report"]
