"""Write any source in any dataset format, resumably."""

from object_detection_vl.export.exporter import ExportResult, export_source

__all__ = ["ExportResult", "export_source"]
