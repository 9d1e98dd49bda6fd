"""The manual's examples, run as written but for the port.

A page's code blocks run in order, against a worker that has the settings in the page's TOML blocks. A text block that
follows a code block is its output, in which `...` stands for anything and the amount of white space doesn't matter.
"""

import re
import shlex
import subprocess
import sys
import tomllib
from decimal import Decimal

import click
import pytest

from cpstream import Client, scores
from cpstream.cli import main
from cpstream.config_file import Config
from cpstream.schema import EVENT_FIELDS, PUBLISHED_FIELDS, Reason
from docs import tables
from tests.support.manual import DOCS, PAGES, Reader, blocks
from tests.support.servers import until
from tests.support.workers import ROOT, Feed


@pytest.fixture
def reader(server, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(server, program)


@pytest.fixture
def worker_with(server, start_worker, tmp_path):
    def start(*settings):
        (tmp_path / "cpstream.toml").write_text("\n".join(settings))
        return start_worker(server.url, {}, "--config", tmp_path / "cpstream.toml").ready()

    return start


@pytest.fixture
def nineteen_losses(server, worker_with):
    """What the reference pages take for granted: the calibrator `default`, with a threshold of 0.28."""
    worker_with("[calibrators.default]\np_values = true", *blocks("toml", DOCS / "events.md"))
    Feed(server.client, "default").send([{"loss": f"0.{loss}"} for loss in range(11, 30)]).caught_up()


def test_the_readmes_first_example_leaves_all_healthy(reader, start_worker, server):
    readme = ROOT / "README.md"
    settings = ROOT / re.search(r"cpstream run --config (\S+)", readme.read_text())[1]
    assert blocks("toml", readme) == [settings.read_text()]

    worker = start_worker(server.url, {}, "--config", settings).ready()
    reader.follow(readme)

    for command in ("status", "status deliveries", "status --all"):
        assert re.findall(r"warming|∞|!|DRIFTING", reader.run("sh", f"cpstream {command}")) == []
    fields = server.client.hgetall("cpstream:{deliveries}:current")
    assert (fields["health"], fields["status"], fields["rejected"]) == ("ok", "ok", "0")
    assert float(fields["mean"]) < float(fields["lplus_bound"]) < float(fields["budget"])
    assert not server.client.exists("cpstream:{deliveries}:changes")
    assert "ERROR" not in worker.log()


def test_the_worked_example_of_nine_scores(reader):
    reader.follow(DOCS / "why.md")


def test_the_worked_example_points_to_code_that_exists():
    links = re.findall(r"\[(`.*?`)\]\((\.\./cpstream/\S+?\.py)\)", (DOCS / "why.md").read_text())
    assert links
    for names, path in links:
        defined = re.findall(r"(?:def|class) (\w+)", (DOCS / path).read_text())
        assert set(re.findall(r"\w+", names)) <= set(defined)


@pytest.mark.parametrize("name", ["docs/tutorial.md", "docs/recipes.md"])
def test_a_newcomer_gets_what_the_page_shows(name, reader, worker_with, server):
    worker = worker_with(*blocks("toml", ROOT / name))
    reader.follow(ROOT / name)
    assert {server.client.hget(key, "rejected") for key in server.client.keys("cpstream:*:current")} == {"0"}
    assert "ERROR" not in worker.log()


def test_the_reference_pages(nineteen_losses, reader, server):
    for name in ("health", "client", "events", "backtest", "library", "methods"):
        reader.follow(DOCS / f"{name}.md")
    assert server.client.hmget("cpstream:{fraud}:current", "n", "pending", "rejected") == ["0", "1", "0"]
    assert server.client.hmget("cpstream:{shipped}:current", "n", "rejected") == ["1", "0"]
    assert server.client.hget("cpstream:{default}:current", "rejected") == "0"


def test_the_further_rights_that_commands_need(server, worker_with, cli):
    page = (DOCS / "redis.md").read_text()

    def grant(pattern):
        for user, rule in re.findall(pattern, page, re.MULTILINE):
            server.client.execute_command("ACL", "SETUSER", user, *shlex.split(rule.replace("KEY", "theirs")))

    def run(user, *command):
        return cli(*command, "--redis-url", server.url.replace("://", f"://{user}:PASSWORD@"))

    worker_with('[calibrators.m]\nmax_models = 2\n[calibrators.f]\nstream = "theirs"')
    server.client.xadd("cpstream:{misspelt}:events", {"loss": 0})
    with Client(server.url) as client:
        client.record("m", loss=[0.5] * 30, model="v1", group="eu")
        client.record("m", loss=[0.5] * 30, model="v2")
    until(lambda: server.client.exists("cpstream:{m}:current:eu", "cpstream:{m}:model:v2") == 2)
    grant(r"^ACL SETUSER (\w+) (.*)$")
    assert [run("producer", "promote", "m", "v2").exit_code, run("reader", "history", "m").exit_code] == [1, 1]
    assert "backlog unknown" in run("reader", "status", "f").output

    grant(r"^\| .* \| (reader|producer) \| `(.*)` \|$")
    promotion, status = run("producer", "promote", "m", "v2"), run("reader", "status").output
    assert (promotion.exit_code, "'eu'" in promotion.stderr) == (1, True)
    assert run("producer", "promote", "m", "v2", "--force").exit_code == 0
    assert ("backlog unknown" in run("reader", "status", "f").output, "misspelt" in status) == (False, True)
    until(lambda: "promotion" in run("reader", "history", "m").output)


@pytest.mark.slow
def test_the_node_example(nineteen_losses, reader, program):
    subprocess.run([program("npm"), "install", "--prefix", ".", "redis"], check=True, capture_output=True)
    assert [reader.run("js", code) for code in blocks("js", DOCS / "client.md")] == ["0.28\n"]


def test_the_http_examples(nineteen_losses, reader, server, start_serve, program):
    page = DOCS / "http.md"
    program("curl")
    reader.run("sh", re.search(r"^openssl .*", page.read_text(), re.MULTILINE)[0])
    reader.serve_port = start_serve(server.url, "--token-file", "token", "--timeout", 10).port
    assert [reader.run("js", code) for code in blocks("js", page)] == ["0.28\n"]
    reader.follow(page)
    assert server.client.hmget("cpstream:{default}:current", "n", "rejected") == ["20", "0"]


@pytest.mark.slow
def test_the_scikit_learn_example(server, worker_with):
    worker_with((DOCS / "examples/classifier.toml").read_text())
    said = subprocess.check_output([sys.executable, DOCS / "examples/classifier.py", server.url], text=True)
    assert float(re.match(r"coverage ([\d.]+)", said)[1]) == pytest.approx(0.98, abs=0.02)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("toml", page)], ids=lambda page: page.name)
def test_the_settings_examples_are_valid_and_draw_no_warning(page):
    for text in blocks("toml", page):
        assert Config.of(tomllib.loads(text, parse_float=Decimal)).warnings() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_up_to_date(page):
    assert tables.filled_in(page.read_text()) == page.read_text(), "run `make docs`"


def test_every_scope_of_published_fields_has_its_table():
    tabled = re.findall(r"<!-- published (\w+) -->", (DOCS / "published.md").read_text())
    assert sorted(tabled) == sorted({row.scope for row in PUBLISHED_FIELDS})


@pytest.mark.parametrize(
    ("page", "names"),
    [("events.md", [*EVENT_FIELDS, *Reason]), ("library.md", scores.__all__)],
    ids=["events", "scores"],
)
def test_every_name_is_documented(page, names):
    text = (DOCS / page).read_text()
    assert [name for name in names if not re.search(rf"[`=]{name}[`(]", text)] == []


def test_every_option_has_its_help():
    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    options = [option for command in commands for option in command.params if isinstance(option, click.Option)]
    assert [option.opts for option in options if not option.help] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_files_that_the_architecture_page_names_exist():
    paths = re.findall(r"`(\w+/[\w/.-]*)`", (DOCS / "architecture.md").read_text())
    assert paths
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "cpstream" / path).exists())] == []
