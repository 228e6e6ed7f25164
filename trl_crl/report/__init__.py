"""One HTML page of figures and tables from any mix of run directories."""

from trl_crl.report.page import write_report
from trl_crl.report.runs import ReportError

__all__ = ["ReportError", "write_report"]
