"""What `--help` prints: the usage, the options in their groups, and last the examples from the command's docstring."""

import inspect
from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = "Examples:"


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _spelling(parameter: Any) -> str:
    if _is_argument(parameter):
        return str(parameter.metavar)
    names = ", ".join(sorted(parameter.opts, key=len))
    return names if parameter.is_flag else f"{names} {parameter.metavar}"


def _write_help(command: Any, context: Any, formatter: Any, commands: list[tuple[str, str]]) -> None:
    description, _, examples = inspect.cleandoc(command.help).partition(EXAMPLES)
    command.format_usage(context, formatter)
    formatter.write_paragraph()
    formatter.write_text(description.strip())
    groups = {"Commands": commands, "Arguments": []}
    for parameter in command.get_params(context):
        title = "Arguments" if _is_argument(parameter) else getattr(parameter, "rich_help_panel", None) or "Options"
        groups.setdefault(title, []).append((_spelling(parameter), parameter.help))
    for title, rows in groups.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
    formatter.write(f"\n{EXAMPLES}{examples.replace('    ', '  ')}\n")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(_spelling, filter(_is_argument, self.get_params(ctx)))]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter, [])


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        summaries = [(name, (command.help or "").splitlines()[0]) for name, command in self.commands.items()]
        _write_help(self, ctx, formatter, summaries)
