"""`slotwise recommend`."""

import gc
import json
import os
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slotwise.cli import options

PROGRESS_STEPS = 1000


def command(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Recorded use of services.")] = None,
    columns: options.Columns = None,
    step_seconds: Annotated[
        float | None, Option(min=0.001, max=86_400, help="A row's length, in files with no time.")
    ] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Read this server instead. Give a token as SLOTWISE_PROMETHEUS_TOKEN.")
    ] = None,
    namespace: Annotated[list[str] | None, Option(help="With --prometheus: only this one. May be repeated.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="With --prometheus: only series with this label.")
    ] = None,
    until: Annotated[str | None, Option(help="With --prometheus: the end, as 2024-01-31T12:00Z. Default: now.")] = None,
    tls_ca: Annotated[Path | None, Option(help="With --prometheus: trust this authority.")] = None,
    days: Annotated[
        int | None, Option(min=1, max=90, help="Use the last so many. Default: 14 from Prometheus, 90 from files.")
    ] = None,
    as_json: options.Json = False,
    html: Annotated[Path | None, Option(help="Also write a report to this file.")] = None,
    patches: Annotated[
        Path | None, Option(help="With --prometheus: write Kubernetes patches to this new folder.")
    ] = None,
) -> None:
    """Recommend CPU and memory for each service from its history. It changes nothing."""
    from slotwise.backends.sizing import cluster, history
    from slotwise.cli.display import console, progress_bar
    from slotwise.cli.recommend import tables
    from slotwise.cli.recommend.files import from_files
    from slotwise.cli.recommend.patches import patches as patch_files
    from slotwise.cli.recommend.replay import replay
    from slotwise.cli.recommend.summary import summarise
    from slotwise.controller.errors import InputError, needs_extra
    from slotwise.controller.prometheus import Prometheus
    from slotwise.simulator.traces.columns import with_columns

    if bool(files) == (prometheus is not None):
        raise InputError("give either files or --prometheus URL")
    misplaced = {"namespace": namespace, "label": label, "until": until, "tls-ca": tls_ca, "patches": patches}
    for flag, value in (misplaced if files else {"columns": columns, "step-seconds": step_seconds}).items():
        if value:
            raise InputError(f"--{flag} can only be used with {'--prometheus' if files else 'files'}")
    _check_outputs(files or [], html, patches)
    with needs_extra("reports", "slotwise recommend"):
        # The model needs it, and should not fail for it after a long wait.
        import scipy  # noqa: F401

        if html:
            from slotwise.cli.recommend import report

    with progress_bar("reading", PROGRESS_STEPS) as advance:
        if prometheus is None:
            services, notes = from_files(with_columns(files or (), columns), days or history.MAX_DAYS, step_seconds)
        else:
            # Replies are millions of short-lived lists, and looking for cycles in them took most of the time.
            with ExitStack() as stack:
                server = Prometheus(prometheus, os.environ.get("SLOTWISE_PROMETHEUS_TOKEN"), tls_ca)
                stack.callback(server.close)
                stack.callback(gc.set_threshold, *gc.get_threshold())
                gc.set_threshold(1_000_000)
                span = _end_seconds(until), days or 14
                services, notes = cluster.from_prometheus(
                    server, namespace or (), label or (), *span, lambda done: advance(int(done * PROGRESS_STEPS))
                )
    with progress_bar("replaying", PROGRESS_STEPS) as advance:
        sizings = replay(services, lambda done: advance(int(done * PROGRESS_STEPS)))
    summary = summarise(services, sizings, notes)
    if html:
        html.write_bytes(report.html(summary))
        notes.append(f"The report is {html}.")
    if patches:
        patches.mkdir(parents=True, exist_ok=True)
        written = [(patches / name).write_bytes(contents) for name, contents in patch_files(services, sizings)]
        notes.append(
            f"{len(written):,} patches are in {patches}. Apply one with: kubectl patch -f FILE --patch-file FILE"
        )
    for line in "\n".join(notes).splitlines():
        console(stderr=True).print(tables.printable(line), soft_wrap=True)
    if as_json:
        print(json.dumps(summary))
    else:
        tables.show(summary)


def _check_outputs(files: list[Path], html: Path | None, patches: Path | None) -> None:
    from slotwise.controller.errors import InputError

    if html and (html.is_dir() or not html.parent.is_dir() or html.resolve() in [each.resolve() for each in files]):
        raise InputError(f"--html {html} must name a file in a folder that exists, and none of the inputs")
    if patches and patches.exists() and (not patches.is_dir() or any(patches.iterdir())):
        raise InputError(f"--patches {patches} must be a new or empty folder, so that no old patch is applied")


def _end_seconds(until: str | None) -> float:
    from slotwise.controller.errors import InputError

    try:
        return time.time() if until is None else datetime.fromisoformat(until).timestamp()
    except (ValueError, OverflowError):
        raise InputError(f"--until takes a time such as 2024-01-31T12:00Z; got {until!r}") from None
