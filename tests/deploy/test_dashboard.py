"""What the panels show for given series. test_monitoring.py runs the same queries against a real worker."""

import re
import subprocess

import pytest
import yaml

from tests.deploy.shipped import DASHBOARD, PANELS, ROWS_AND_PANELS, VARIABLES, with_defaults


@pytest.fixture
def check(program, tmp_path):
    """Fails unless the query gives the `expected` values after an hour of `series`, which have a sample a minute."""

    def run(query, series, expected):
        samples = [{"labels": labels, "value": value} for labels, value in expected.items()]
        test = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": with_defaults(query), "eval_time": "1h", "exp_samples": samples}],
        }
        (tmp_path / "test.yml").write_text(yaml.dump({"tests": [test]}))
        command = program("promtool"), "test", "rules", tmp_path / "test.yml"
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_every_panel_says_what_it_is():
    for panel in PANELS.values():
        assert panel["title"]
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
    assert len({panel["id"] for panel in ROWS_AND_PANELS}) == len(ROWS_AND_PANELS)


@pytest.mark.parametrize("title", [title for title, panel in PANELS.items() if panel["type"] == "bargauge"])
def test_a_bar_gauge_has_a_fixed_scale_and_names_a_lone_series(title):
    defaults, [target] = PANELS[title]["fieldConfig"]["defaults"], PANELS[title]["targets"]
    assert (defaults["min"], defaults["max"]) == (0, 3)
    assert defaults["displayName"] == re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", target["legendFormat"])


def test_neither_infinity_is_shown_as_finite(check):
    thresholds = {"+∞": "+Inf", "−∞": "-Inf", "finite": "0"}
    series = {f'cpstream_threshold{{calibrator="{name}"}}': f"_x60 {value}" for name, value in thresholds.items()}
    series |= {f'cpstream_judged_total{{calibrator="{name}"}}': "0+0x60" for name in thresholds}
    [mapping] = PANELS["Infinite thresholds"]["fieldConfig"]["defaults"]["mappings"]
    states = {f'{{calibrator="{shown["text"]}"}}': int(value) for value, shown in mapping["options"].items()}
    check(PANELS["Infinite thresholds"]["targets"][0]["expr"], series, states)
    check(PANELS["Thresholds"]["targets"][0]["expr"], series, {'{calibrator="finite"}': 0})


@pytest.mark.parametrize(
    ("counts", "ratio"),
    [({"judged_total": "0+64x60"}, 2), ({"judged_total": "0+64x60", "judged_pooled_total": "0+32x60"}, 4)],
    ids=["scores", "decisions"],
)
def test_a_groups_risk_at_the_pooled_threshold_is_over_the_cases_judged_there(check, counts, ratio):
    labels = '{calibrator="m",group="eu",method="any",alpha="0.125"}'
    series = {f"cpstream_group_{name}{labels}": values for name, values in counts.items()}
    series[f"cpstream_group_judged_pooled_loss_total{labels}"] = "0+16x60"
    series['cpstream_main_info{calibrator="m",method="any",alpha="0.125"}'] = "1+0x60"
    series['cpstream_target_risk{calibrator="m",alpha="0.125"}'] = "0.125+0x60"
    check(PANELS["Risk over target at the pooled threshold"]["targets"][0]["expr"], series, {labels: ratio})


def test_each_change_is_annotated_once_at_its_own_time_in_milliseconds(check):
    changes = ["reset", "promotion", "retirement", "settings", "rebuild"]
    incidents = ["incident", "recovery"]
    alarms = ["drift_alarm", "risk_alarm", "budget_alarm"]
    series = {
        f'cpstream_change_timestamp_seconds{{calibrator="m",type="{change}",instance="{owner}"}}': "90+0x60"
        for change in changes + incidents + alarms
        for owner in ("old", "new")
    }
    for annotation, shown in zip(DASHBOARD["annotations"]["list"], (changes, incidents, alarms), strict=True):
        assert annotation["useValueForTime"]
        check(annotation["expr"], series, {f'{{calibrator="m",type="{change}"}}': 90_000 for change in shown})


def test_it_opens_with_one_row_for_each_calibrator_ranked_by_its_health(check):
    table = DASHBOARD["panels"][0]
    assert table["type"] == "table"
    worst_first = ["missing", "over_budget", "stalled", "collapsed", "worse", "warming", "ok"]
    ranks = dict(zip(worst_first, [8, 7, 5, 4, 3, 2, 0], strict=True))
    series = {f'cpstream_health{{calibrator="{state}",state="{state}"}}': "1+0x60" for state in ranks}
    series |= {f'cpstream_owner{{calibrator="{name}"}}': "1+0x60" for name in [*ranks, "groups"]}
    series['cpstream_health{calibrator="missing",state="ok",instance="last owner"}'] = "1+0x60"
    series['cpstream_health{calibrator="groups",state="ok"}'] = "1+0x60"
    series['cpstream_groups_harmed{calibrator="groups"}'] = "2+0x60"
    series['cpstream_owner{calibrator="orphan"}'] = "0+0x60"
    expected = {f'{{calibrator="{state}",state="{state}"}}': rank for state, rank in ranks.items()}
    expected['{calibrator="orphan",state="no owner"}'] = 9
    expected['{calibrator="groups",state="ok"}'] = 6
    check(table["targets"][0]["expr"], series, expected)


def test_graphs_show_the_main_threshold_unless_all_are_chosen(check):
    main = '{calibrator="m",method="auto",alpha="0.1"}'
    other = '{calibrator="m",method="auto",alpha="0.2"}'
    series = {f"cpstream_main_info{main}": "1+0x60"}
    for labels in (main, other):
        series[f"cpstream_threshold{labels}"] = "5+0x60"
        series[f"cpstream_judged_total{labels}"] = "0+0x60"
    query = PANELS["Thresholds"]["targets"][0]["expr"]
    check(query, series, {main: 5})
    choices = {option["text"]: option["value"] for option in VARIABLES["thresholds"]["options"]}
    check(query.replace("$thresholds", choices["all"]), series, {main: 5, other: 5})


def test_the_risk_bound_is_folded_away():
    [row] = [panel for panel in DASHBOARD["panels"] if "cpstream_risk_bound" in str(panel)]
    assert row["collapsed"]
