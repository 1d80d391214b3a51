"""The tool reads like the ones that people know."""

import re
import shlex

import pytest
import typer

import chunkstore
from chunkstore.cli.app import _app
from chunkstore.transforms import RandomCrop

COMMANDS = typer.main.get_command(_app()).commands


def test_the_version_is_the_packages(cli):
    assert re.fullmatch(r"\d+\.\d+\.\d+", chunkstore.__version__)
    assert cli("--version").out == f"chunkstore {chunkstore.__version__}\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_that_parse(cli, command):
    shown = "\n".join(map(str.rstrip, cli(*command.split(), "--help").out.splitlines()))
    lines = shown.split("Examples:\n")[1].partition("\n\n")[0].replace("\\\n", "").splitlines()
    examples = list(map(shlex.split, lines))
    assert len(examples) >= 2
    for _, name, *arguments in examples:
        assert "--help" in arguments or COMMANDS[name].make_context(name, arguments).params


def test_a_loaders_repr_says_what_it_gives(cells):
    loader = chunkstore.Loader("cells.h5", 8, True, fields=["image"], transforms=[RandomCrop(9)], num_workers=2)
    assert repr(loader) == (
        "<chunkstore.Loader cells.h5: 24 samples; batches of 8, shuffled, seed 0, epoch 0, 2 threads; "
        "fields image; transforms RandomCrop>"
    )
