"""Published layouts with annotations for each object: YOLO and Pascal VOC."""

from converters.layouts.objects import sisters, voc, yolo

__all__ = ["sisters", "voc", "yolo"]
