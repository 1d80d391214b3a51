"""Prepares signatures and docstrings for api.md."""

import re

import griffe


class Reference(griffe.Extension):
    def on_instance(self, *, obj, **others):
        """The doctest that ends a docstring is code, which Markdown would take for a quotation."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?ms)^>>> .*", r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_function_instance(self, *, func, **others):
        """Private parameters are left out, and so are types, which inspection spells out at great length."""
        func.parameters = griffe.Parameters(*(each for each in func.parameters if not each.name.startswith("_")))
        for parameter in func.parameters:
            parameter.annotation = None
