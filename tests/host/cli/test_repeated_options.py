"""No option is dropped because it was given twice."""

import click
import pytest
from click.testing import CliRunner

from imgbuild.cli.main import COMMANDS, imgbuild


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_that_takes_one_value_is_refused_when_repeated(name):
    for option in imgbuild.get_command(click.Context(imgbuild), name).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            ran = CliRunner().invoke(imgbuild, [name, option.opts[0], "1", option.opts[-1], "2"])
            assert ran.exit_code == 2 and "may be given only once" in ran.stderr, option


@pytest.mark.parametrize("arguments", [("-C", "other", "check"), ("check", "-C", "other")])
def test_two_workspaces_are_refused_wherever_they_stand(ws, arguments):
    assert "'-C' may be given only once" in ws.run(*arguments, code=2).err


def test_a_repeated_flag_is_harmless(ws):
    ws.release()
    ws.run("-v", "check", "r1", "-v", "--json", "--json")
