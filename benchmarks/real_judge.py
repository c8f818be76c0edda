"""Puts a small real model, served by Ollama on loopback, through the judge test, and prints its answers."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from slotwise.backends.rewards.label_store import read_labels
from slotwise.cli.runs import run_in_process
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.ollama import download, serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a ChatML model at Hugging Face")
    parser.add_argument("--scenario", default="edge-paper")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    program = shutil.which("ollama") or sys.exit("this needs the program ollama on the PATH")
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(program, Path(folder), download(given.model), "judge", given.threads) as ollama,
    ):
        backends = Backends(
            reward="llm", llm_url=ollama.url, llm_model="judge", state_dir=folder, llm_timeout_seconds=3600
        )
        try:
            run_in_process(load_scenario(given.scenario).world(0), backends, slots=1)
            verdict = "trusted"
        except SlotwiseError as refusal:
            verdict = str(refusal)
        for label in read_labels(Path(folder), None, "", 100):
            print(json.dumps({name: label[name] for name in ("question", "score", "reasoning")}))
        print(json.dumps({"model": given.model, "verdict": verdict}))


if __name__ == "__main__":
    main()
