"""Published layouts with annotations for each object: YOLO and Pascal VOC."""
