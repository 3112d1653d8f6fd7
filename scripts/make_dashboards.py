"""Writes Grafana's dashboards into deploy/grafana/dashboards, or into the folder given."""

import string
import sys
from collections.abc import Mapping
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, BigValueTextMode

FOLDER = Path(__file__).parents[1] / "deploy/grafana/dashboards"
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${source}")
# Between backticks PromQL reads no escapes, so quotes and backslashes in a run's name stay text.
RUN = "run=~`${run:regex}`"
ACTOR_WORK = "environment|inference|packing"
ACTOR_PHASES = f"{ACTOR_WORK}|actor_waiting"
BUSY_SHARE = 0.8

Panel = timeseries.Panel | stat.Panel


def latest(metric: str, by: str = "", where: str = "") -> str:
    """One series for a run, whichever addresses it has had."""
    return f"max by (run{by and ', ' + by}) (greenroom_{metric}{{{RUN}{where and ', ' + where}}})"


def pace(counter: str) -> str:
    return f"max by (run) (rate(greenroom_{counter}_total{{{RUN}}}[$__rate_interval]))"


def time_share(phases: str, among: str, by: str = "") -> str:
    def spent(pattern: str) -> str:
        return f'rate(greenroom_seconds_total{{{RUN}, phase=~"{pattern}"}}[$__rate_interval])'

    whole = f"sum by (run) ({spent(among)})"
    return f"sum by (run{by and ', ' + by}) ({spent(phases)}) / on (run) group_left {whole}"


def graph(title: str, queries: Mapping[str, str], unit: str = "short", description: str = "") -> Panel:
    """`queries` are by legend."""
    panel = timeseries.Panel().span(8).height(8).legend(common.VizLegendOptions().show_legend(True))
    for (legend, query), name in zip(queries.items(), string.ascii_uppercase, strict=False):
        panel.with_target(prometheus.Dataquery().expr(query).legend_format(legend).ref_id(name))
    return panel.title(title).description(description).unit(unit).datasource(SOURCE)


def gauge_graph(title: str, metric: str, by: str = "", where: str = "", unit: str = "short") -> Panel:
    return graph(title, {"{{run}}" + (by and f" {{{{{by}}}}}"): latest(metric, by, where)}, unit)


def figure(title: str, query: str, unit: str = "short") -> stat.Panel:
    target = prometheus.Dataquery().expr(query).legend_format("{{run}}").ref_id("A").instant()
    return (
        stat.Panel()
        .title(title)
        .unit(unit)
        .span(4)
        .height(4)
        .datasource(SOURCE)
        .with_target(target)
        .graph_mode(BigValueGraphMode.NONE)
        .color_mode(BigValueColorMode.NONE)
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def learning() -> dict[str, list[Panel]]:
    return {
        "Returns": [
            graph(
                "Return",
                {
                    "{{run}}": latest("return_mean"),
                    "{{run}} best": latest("return_best"),
                    "{{run}} greedy": latest("eval_return"),
                },
            ),
            gauge_graph("Return by component", "return_component", "component"),
            gauge_graph("Episode length", "episode_length"),
            gauge_graph("Episode info", "episode_info", "key"),
        ],
        "Losses": [
            gauge_graph("Loss terms", "loss", "term", 'term!~"value/.*"'),
            gauge_graph("Value loss by head", "loss", "term", 'term=~"value/.*"'),
            gauge_graph("Explained variance by head", "explained_variance", "head"),
        ],
        "Policy and optimiser": [
            gauge_graph("Entropy", "entropy"),
            gauge_graph("KL divergence of an update", "kl"),
            gauge_graph("Clipped fraction", "clipped_fraction", unit="percentunit"),
            gauge_graph("Gap between actors and learner", "behaviour_gap"),
            gauge_graph("Gradient norm", "gradient_norm"),
            gauge_graph("Learning rate", "learning_rate", unit="sci"),
        ],
        "Cost limits": [
            graph(
                "Cost of an episode",
                {
                    "{{run}} {{cost}}": latest("episode_cost", "cost"),
                    "{{run}} {{cost}} greedy": latest("eval_episode_cost", "cost"),
                    "{{run}} {{cost}} limit": latest("cost_limit", "cost"),
                },
            ),
            gauge_graph("Multiplier", "cost_multiplier", "cost"),
        ],
        "Several agents": [
            gauge_graph("Return by agent", "return_by_agent", "agent"),
            gauge_graph("Rating", "rating"),
            gauge_graph("Win rate", "win_rate", "against", unit="percentunit"),
            gauge_graph("Return by policy", "by_policy", "policy", 'metric="return"'),
            gauge_graph("Entropy by policy", "by_policy", "policy", 'metric="entropy"'),
            graph(
                "Loss terms by policy",
                {"{{run}} {{policy}} {{metric}}": latest("by_policy", "policy, metric", 'metric=~"loss/.*"')},
            ),
        ],
        "Replay algorithms": [
            graph("Q-values", {"{{run}} value": latest("q_value"), "{{run}} error": latest("td_error")}),
            gauge_graph("Exploration", "epsilon"),
            gauge_graph("Transitions in replay", "replay_steps"),
        ],
    }


def system() -> dict[str, list[Panel]]:
    learner, actors = time_share("update", "update|learner_waiting"), time_share(ACTOR_WORK, ACTOR_PHASES)
    verdicts = ("Network or slow hosts", "Learner", "Actors", "Both")
    wording = {str(code): model.ValueMappingResult(text=text) for code, text in enumerate(verdicts)}
    firing = f'count by (run) (ALERTS{{alertstate="firing", {RUN}}}) or 0 * {latest("target_actors")}'
    alarm = [model.Threshold(color="green"), model.Threshold(value=1, color="red")]
    return {
        "At a glance": [
            figure("Alerts firing", firing)
            .color_mode(BigValueColorMode.BACKGROUND)
            .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(alarm)),
            figure("Limited by", f"({learner} > bool {BUSY_SHARE}) + 2 * ({actors} > bool {BUSY_SHARE})")
            .mappings([model.ValueMap(options=wording)])
            .description(f"Whichever is busy more than {BUSY_SHARE:.0%} of the time."),
            figure("Steps per second", pace("env_steps")),
            figure("Steps", latest("env_steps_total")),
            figure("Actors alive", f"{latest('live_actors')} / {latest('target_actors')}", "percentunit"),
            figure("Last checkpoint", latest("checkpoint_age_seconds"), "s"),
        ],
        "Throughput": [
            graph(
                "Steps per second", {"{{run}}": pace("env_steps"), "{{run}} dropped": pace("dropped_steps")}
            ),
            graph(
                "Busy",
                {"{{run}} learner": learner, "{{run}} actors": actors},
                "percentunit",
                "The side that is always busy limits the run.",
            ),
            graph(
                "Where actors spend their time",
                {"{{run}} {{phase}}": time_share(ACTOR_PHASES, ACTOR_PHASES, "phase")},
                "percentunit",
            ),
            graph("Updates per second", {"{{run}}": pace("updates")}),
            graph("Episodes per second", {"{{run}}": pace("episodes")}),
            graph("Policy lag", {"{{run}}": latest("policy_lag"), "{{run}} limit": latest("lag_limit")}),
        ],
        "Faults": [
            graph("Actors", {"{{run}}": latest("live_actors"), "{{run}} target": latest("target_actors")}),
            gauge_graph("Restarts", "restarts_total", "role"),
            graph(
                "Left out for NaN or infinity",
                {
                    "{{run}} steps": latest("bad_steps_total"),
                    "{{run}} updates": latest("skipped_updates_total"),
                },
            ),
        ],
        "Ray's nodes, for all runs": [
            graph(
                "CPU and GPU",
                {"{{ip}} {{GpuDeviceName}}": "ray_node_cpu_utilization or ray_node_gpus_utilization"},
                "percent",
            ),
            graph("Memory", {"{{ip}}": "ray_node_mem_used / ray_node_mem_total"}, "percentunit"),
            graph(
                "Network",
                {"{{ip}} in": "ray_node_network_receive_speed", "{{ip}} out": "ray_node_network_send_speed"},
                "Bps",
            ),
        ],
    }


def render(name: str, rows: Mapping[str, list[Panel]]) -> str:
    runs = (
        dashboard.QueryVariable("run")
        .label("Run")
        .datasource(SOURCE)
        .query("label_values(greenroom_env_steps_total, run)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
    )
    siblings = (
        dashboard.DashboardLink("Greenroom").type(model.DashboardLinkType.DASHBOARDS).tags(["greenroom"])
    )
    board = (
        dashboard.Dashboard(f"Greenroom: {name}")
        .uid(f"greenroom-{name}")
        .tags(["greenroom"])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
        .with_variable(runs)
        .link(siblings.include_vars(True).keep_time(True))
    )
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    for number, built_panel in enumerate(built.panels, 1):
        built_panel.id_val = number
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


def main(folder: Path) -> None:
    for describe in (learning, system):
        (folder / f"{describe.__name__}.json").write_text(render(describe.__name__, describe()))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER)
