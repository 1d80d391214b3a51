"""Images whose labels lie in a file that names them: a table, JSON records or COCO."""
