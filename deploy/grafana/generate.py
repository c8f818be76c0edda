"""Writes dashboards/*.json with Grafana's SDK: `python deploy/grafana/generate.py [FOLDER]`."""

import sys
from itertools import count
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from panels import CELLS, CONTROLLERS, HOST, Panel

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")


def variable(name: str, label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(models.VariableOption(selected=True, text="All", value="$__all"))
    )


def drawn(panel: Panel) -> stat.Panel | timeseries.Panel:
    if panel.colours:
        steps = [models.Threshold(value=value, color=colour) for value, colour in panel.colours.items()]
        thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
        latest = common.ReduceDataOptions().calcs(["lastNotNull"])
        builder = stat.Panel().span(4).height(4).thresholds(thresholds).reduce_options(latest)
    else:
        legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
        tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
        builder = timeseries.Panel().span(8).height(8).legend(legend).tooltip(tooltip).axis_soft_min(0)
    for letter, (name, query) in zip(ascii_uppercase, panel.queries.items()):
        target = prometheus.Dataquery().ref_id(letter).datasource(SOURCE).expr(query).legend_format(name)
        builder.with_target(target.instant() if panel.colours else target.range())
    return builder.title(panel.title).description(panel.description).unit(panel.unit).datasource(SOURCE)


def board(name: str, rows: dict[str, list[Panel]], *variables: dashboard.QueryVariable) -> str:
    others = dashboard.DashboardLink("Slotwise").type(models.DashboardLinkType.DASHBOARDS).tags(["slotwise"])
    builder = (
        dashboard.Dashboard(f"Slotwise: {name}")
        .uid(f"slotwise-{name}")
        .tags(["slotwise"])
        .refresh("10s")
        .time("now-30m", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .variables([dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"), *variables])
    )
    ids = count(1)
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            builder.with_panel(drawn(panel).id(next(ids)))
    return JSONEncoder(sort_keys=True, indent=1).encode(builder.build()) + "\n"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("dashboards")
    instance = variable("instance", "Controller or learner", "slotwise_fault")
    cell = variable("cell", "Cell", f"slotwise_cell_info{{{HOST}}}")
    (folder / "cells.json").write_text(board("cells", CELLS, instance, cell))
    (folder / "controllers.json").write_text(board("controllers", CONTROLLERS, instance))


if __name__ == "__main__":
    main()
