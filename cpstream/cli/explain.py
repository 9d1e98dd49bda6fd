"""The commands that look back: `cpstream explain` and `cpstream report`."""

import click
import orjson

from cpstream.cli.options import Redis, end_time, json_option, past_time, redis_options
from cpstream.client import explaining, spans
from cpstream.wording import aligned, moment, number, printable

_EXIT_CODES = {"kept": 0, "unknown": 3, "broken": 4}


@click.command()
@click.argument("name")
@click.option("--since", metavar="TIME", callback=past_time, help="By default, the onset of the open incident.")
@click.option("--group", metavar="GROUP", help="Only this group's cases.")
@click.option("--examples", default=3, type=click.IntRange(0, 1000), show_default=True, help="How many cases to show.")
@json_option
@redis_options
def explain(name: str, since: float | None, group: str | None, examples: int, as_json: bool, redis: Redis) -> None:
    """Say which segments of the traffic account for a rise in the risk, or else where it is highest."""
    found = explaining.from_redis(redis.server, redis.keys(name), since, group, examples)
    if as_json:
        click.echo(orjson.dumps(found.as_json()))
        return
    click.echo("\n".join(map(printable, found.sentences)))
    rows = [
        {"id": case["id"] or "", "time": moment(case["time"]), "value": number(case["value"])}
        | {"threshold": number(case["threshold"]), "": " ".join(map("=".join, case["fields"].items()))}
        for case in found.examples
    ]
    if rows:
        click.echo("\nThe worst cases:")
        _print_table(rows)


@click.command()
@click.argument("name")
@click.option("--since", metavar="TIME", required=True, callback=past_time, help="Such as 30d or 2026-03-01.")
@click.option("--until", metavar="TIME", callback=end_time, help="By default now. A date includes that day.")
@click.option("--group", metavar="GROUP", help="One group, as far as its timeline goes back.")
@json_option
@redis_options
def report(name: str, since: float, until: float | None, group: str | None, as_json: bool, redis: Redis) -> None:
    """Say whether the promise was kept over a span. It exits 0 if so, 4 if it was broken, and 3 if that is unknown."""
    found = spans.report(redis.server, redis.keys(name), since, until, group)
    if as_json:
        click.echo(orjson.dumps(found.as_json()))
    else:
        click.echo("\n".join(map(printable, found.sentences)) + "\n")
        _print_table(found.day_cells())
    raise click.exceptions.Exit(_EXIT_CODES[found.verdict])


def _print_table(rows: list[dict[str, str]]) -> None:
    for line in aligned(rows) if rows else []:
        click.echo("  ".join(line.values()).rstrip())
