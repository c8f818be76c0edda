"""Flags that several commands share. None means "not given", so that a variable or the file can speak."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

ModeName = Literal["online", "shadow", "frozen"]

ScenarioName = Annotated[str, Argument(metavar="SCENARIO", help="A TOML file, or a bundled one such as slicing-paper.")]
Slots = Annotated[int | None, Option(min=1, help="How many slots to run. Default: the scenario's.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result. Default: 0.")]
Traces = Annotated[
    list[Path] | None,
    Option("--trace", help="Recorded traffic or demand: one file a slice or service, in order."),
]
Columns = Annotated[
    list[str] | None,
    Option(help="What a table's columns are, as in time=Time,cpu=avg_cpu:cores. Once, or once for each file."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of a table.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags and SLOTWISE_* variables override it.")]

Policy = Annotated[
    str | None,
    Option(
        help="Slicing: dqn (default), dqn-paper, rule, fixed, random. "
        "Quota: dqn (default), sac, rule. Edge: sac (default), sac-paper, rule, percentile, bayes, random. "
        "Any problem: onnx:FILE."
    ),
]
Plane = Annotated[str | None, Option(help="Who pays for learning: spare (default), dynamic, static:K, out-of-band.")]
Reward = Annotated[str | None, Option(help="formula (default), llm or llm-direct.")]
LlmUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint, such as http://127.0.0.1:11434/v1.")]
LlmModel = Annotated[str | None, Option(help="The model's name at that endpoint. Default: mathstral.")]
Intent = Annotated[str | None, Option(help="Your goal in words, for the LLM rewards.")]

Connect = Annotated[str | None, Option(metavar="HOST:PORT", help="The service. Default: 127.0.0.1:50051.")]
TlsCa = Annotated[Path | None, Option(help="Use TLS, and trust this authority. Give a token as SLOTWISE_TOKEN.")]
Insecure = Annotated[
    bool | None, Option("--insecure", help="Off loopback, do without TLS or credentials. Only on a trusted network.")
]
TlsCert = Annotated[Path | None, Option(help="The certificate to serve TLS with (PEM).")]
TlsKey = Annotated[Path | None, Option(help="Its private key (PEM).")]
TokensFile = Annotated[Path | None, Option(help="A TOML file of callers' tokens. For one caller, set SLOTWISE_TOKEN.")]
StateDir = Annotated[Path | None, Option(help="Where what was learned is kept. Default: ~/.local/state/slotwise.")]
Cell = Annotated[str | None, Option(help="The cell's id. Not needed if only one is open.")]

Out = Annotated[Path | None, Option(help="The folder for the report and the finished runs. Default: results/NAME.")]
FirstSeed = Annotated[int | None, Option("--seed", help="The first seed. Default: 0.")]
Jobs = Annotated[int | None, Option(min=1, help="How many runs at once. Default: one for each core.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: auto, HOST:PORT or ray://HOST:PORT.")
]
