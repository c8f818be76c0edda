"""`slotwise labels`."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from slotwise.cli import options


def command(
    label: Annotated[
        int | None, Argument(metavar="[ID]", min=1, max=2**62, help="Show this label, with its whole prompt.")
    ] = None,
    last: Annotated[int, Option(min=1, max=10**8, help="How many of the newest labels to show.")] = 10,
    search: Annotated[str, Option(help="Only labels whose kind, outcome or reasoning holds this text.")] = "",
    state_dir: Annotated[Path | None, Option(help="The state folder of the run or service.")] = None,
    config: options.Config = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a label.")] = False,
) -> None:
    """Read the LLM judge's scores and its reasoning."""
    from slotwise.backends.rewards.label_store import read_labels
    from slotwise.cli.settings import find_state_dir
    from slotwise.controller.errors import InputError

    folder = find_state_dir(config, state_dir)
    found = read_labels(folder, label, search, last)
    if not found:
        raise InputError(f"no such label in {folder}")
    for row in found:
        print(json.dumps(row) if as_json else _in_words(row, with_prompt=label is not None))


def _in_words(row: dict[str, Any], with_prompt: bool) -> str:
    score = "no score" if row["score"] is None else f"score {100 * row['score']:.0f}"
    made = datetime.fromtimestamp(row["made_at"]).strftime("%Y-%m-%d %H:%M:%S")
    kind = "sample, not yet vouched for" if row["kind"] == "sample" and not row["vouched"] else row["kind"]
    slot = "a made-up slot" if row["slot"] is None else f"slot {row['slot']}"
    lines = [
        f"label {row['id']} ({kind}): {score}, by {row['served_model'] or row['model']}, {made}",
        *([f"  of: {row['unit']}, in cell {row['cell']}, {slot}"] if row["unit"] else []),
        f"  goal: {row['intent']}",
        *(f"  | {line}" for line in (row["prompt"] if with_prompt else row["question"]).splitlines()),
        f"  reasoning: {row['reasoning']}",
    ]
    return "\n".join(lines) + "\n"
