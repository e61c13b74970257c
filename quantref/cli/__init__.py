"""The `quantref` command: a thin layer over the public functions."""

import warnings
from typing import Any

import click

from quantref.cli import debugging, quantizing, running
from quantref.cli.console import say
from quantref.errors import QuantrefError


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}", aside=True)


class _Commands(click.Group):
    """Ends any error that a user can cause with one message, and status 2 like a usage error."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                super().invoke(ctx)
        except QuantrefError as error:
            say(f"Error: {error}", aside=True)
            ctx.exit(2)
        except MemoryError:
            say("Error: out of memory", aside=True)
            ctx.exit(2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "quantref",
    cls=_Commands,
    commands=[
        running.inspect,
        running.run,
        quantizing.calibrate,
        quantizing.quantize,
        debugging.compare,
        debugging.dump,
        running.bench,
        running.devices,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="quantref")
def main() -> None:
    """Run, quantize and debug TFLite and ONNX models, with the exact integers of a runtime."""
