"""The command line. It exits 0 when done, 1 on failure and 2 on bad usage or settings, never with a traceback."""

import importlib
import re
from typing import Any

import click

from cpstream._compiled import CORE
from cpstream.cli.options import prefix_option
from cpstream.errors import ConfigError, CpstreamError
from cpstream.wording import printable

# Each is imported only when it is used, so that `get` doesn't wait for SciPy.
_MODULES = {
    "run": "run",
    "demo": "demo",
    "serve": "run",
    "get": "get",
    "status": "status",
    "send": "send",
    "replay": "replay",
    "audit": "audit",
    "check": "check",
    "history": "get",
    "explain": "explain",
    "report": "explain",
    "compare": "rollout",
    "promote": "rollout",
    "reset": "manage",
    "rebuild": "rebuild",
    "export": "manage",
    "import": "manage",
    "drop": "manage",
    "simulate": "demo",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"cpstream.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, "import_" if cmd_name == "import" else cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            raise _failure(error.format_message(), error.exit_code, getattr(error, "ctx", None)) from None
        except (click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except (CpstreamError, OSError, UnicodeError) as error:
            raise _failure(str(error), 2 if isinstance(error, ConfigError) else 1) from None
        except Exception as error:
            raise _failure(f"a bug in cpstream, which we would like to hear of: {error!r}", 1) from None


def _failure(message: str, code: int, usage: click.Context | None = None) -> click.ClickException:
    message = printable(re.sub(r"://\S*@", "://***@", message))  # a URL in the wrong place gets quoted back
    failure = click.UsageError(message, usage) if usage else click.ClickException(message)
    failure.exit_code = code  # type: ignore[misc]
    return failure


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@prefix_option
@click.version_option(package_name="cpstream", message=f"%(prog)s, version %(version)s ({CORE})")
@click.pass_context
def main(context: click.Context, prefix: str) -> None:
    """Conformal thresholds and risk bounds, kept current from a Redis stream of losses."""
    context.default_map = {name: {"prefix": prefix} for name in _MODULES}
