"""`odvl report`: stored runs as one HTML file that opens offline."""

from object_detection_vl.report.html import write_report
from object_detection_vl.report.summary import ReportSummary

__all__ = ["ReportSummary", "write_report"]
