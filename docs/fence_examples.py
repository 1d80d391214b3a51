"""For the reference: the doctest that ends a docstring is code, which Markdown would take for a quotation."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **others):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?ms)^>>> .*", r"```pycon\n\g<0>\n```", obj.docstring.value)
