"""How many replies of a running server parse, and how it scores outcomes that are exact, starved and wasteful."""

import argparse
import asyncio
import json

import numpy as np

from slotwise.backends.rewards.budget import Budget
from slotwise.backends.rewards.endpoint import Endpoint
from slotwise.backends.rewards.prompt import Prompt
from slotwise.backends.rewards.questions import Questions, Unit
from slotwise.controller.problems.edge import wording
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

MULTIPLES = {"exact": 1, "starved": 0.3, "wasteful": 6}


async def measure(settings, demands):
    """All are asked at once, since a server that batches them takes little longer."""
    endpoint, questions = Endpoint(settings, Budget(None, hourly=False)), Questions(wording, "service", ())
    unit = Unit("node", "web", "", tuple(wording.sizes(load_scenario("edge-paper").world(0).spec, 0)))
    examples = [questions.example(unit, np.random.default_rng(seed)) for seed in range(demands)]

    async def ask(kind, example):
        reply = await endpoint.ask(Prompt(wording).about(questions.text(questions.serve(example, MULTIPLES[kind]))))
        print(json.dumps({"outcome": kind, "score": reply.score, "reasoning": reply.reasoning}), flush=True)
        return reply.score is not None

    parsed = await asyncio.gather(*(ask(kind, example) for example in examples for kind in MULTIPLES))
    await endpoint.close()
    print(json.dumps({"replies": len(parsed), "parsed": sum(parsed)} | endpoint.figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--demands", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=512)
    parser.add_argument("--fields", type=json.loads, default={}, help="llm_request_fields, as JSON")
    given = parser.parse_args()
    chosen = {"llm_url": given.url, "llm_model": given.model, "llm_request_fields": given.fields}
    asyncio.run(measure(Backends(llm_timeout_seconds=3600, llm_max_tokens=given.max_tokens, **chosen), given.demands))
