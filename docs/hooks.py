"""MkDocs hooks: the reference lists what each module exports, so that it cannot fall behind."""

import importlib
import inspect
import re

import griffe


class FencedExamples(griffe.Extension):
    """Markdown would read a doctest's prompts as quotation marks."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            fenced = r"```pycon\n\g<0>\n```"
            obj.docstring.value = re.sub(r"(?m)^>>> .*(?:\n.+)*", fenced, obj.docstring.value)


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- exports of ([\w.]+) -->", lambda found: _entries(found[1]), markdown)


def _entries(name: str) -> str:
    module = importlib.import_module(name)
    exports = {getattr(module, export): export for export in sorted(module.__all__, reverse=True)}
    return "\n\n".join(
        f"::: {value.__module__}.{value.__name__}\n    options:\n      heading: {export}"
        for value, export in reversed(exports.items())
        if not inspect.ismodule(value)
    )
