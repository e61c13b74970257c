"""Running the `quantref` command in this process."""

from click.testing import CliRunner

from quantref.cli import main


def quantref(*arguments, status=0):
    """The result, with `stdout` and `stderr`. Any exception that escapes fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
