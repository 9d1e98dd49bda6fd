import click

from soak import soak
from tests.support.servers import default_program


@click.command()
@click.option("--events", default=500_000)
@click.option("--faults", default=1000)
@click.option("--seed", default=0)
def main(events, faults, seed):
    summary, wrong, leaking = soak(default_program(), events, faults, seed)
    click.echo("\n".join([summary, *map(str, wrong[:10]), f"{len(wrong)} wrong"]))
    click.echo(f"memory keeps growing: {', '.join(leaking)}" if leaking else "memory shows no leak")
    raise SystemExit(bool(wrong or leaking))


if __name__ == "__main__":
    main()
