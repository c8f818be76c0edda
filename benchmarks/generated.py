"""Random slicing scenarios, for judging a policy on worlds that nobody chose."""

import random
from typing import Any

from slotwise.simulator.slicing import SlicingScenario


def generate(number: int) -> SlicingScenario:
    """2 to 8 slices of every kind, load 0.6 to 1.1, delay 0 to 8. Some fade, and some report only the least."""
    rng = random.Random(number)
    count, load = rng.randint(2, 8), rng.uniform(0.6, 1.1)
    blocks = rng.choice([size for size in (15, 20, 25, 32, 52, 106, 273) if size >= 4 * count])
    fades, terse = rng.random() < 0.25, rng.random() < 0.3
    shares = [rng.uniform(0.3, 1) for _ in range(count)]
    slices = []
    for index, share in enumerate(shares):
        mean_packets = load * blocks * share / sum(shares)
        users = max(round(mean_packets / rng.uniform(0.15, 0.6)), int(mean_packets) + 1)
        activity, pace = mean_packets / users, 10 ** rng.uniform(-1.7, 0)
        part: dict[str, Any] = {
            "name": f"slice{index}",
            "queue_packets": round(mean_packets * rng.uniform(20, 150)) + 20,
            "traffic": [{"users": users, "off_to_on": pace * activity, "on_to_off": pace * (1 - activity)}],
        }
        kind = rng.choice(["bulk", "loose", "tight", "soft"])
        if kind == "loose":
            part |= {"deadline_slots": rng.randint(8, 80), "weight": rng.randint(1, 3)}
        elif kind == "tight":
            part |= {"deadline_slots": rng.randint(0, 4), "weight": rng.randint(2, 8)}
        elif kind == "soft":
            grace, end = rng.randint(1, 10), rng.randint(15, 60)
            curve = [{"latency_slots": grace, "qos": 1}, {"latency_slots": end, "qos": 0}]
            part |= {"deadline_slots": end, "qos_curve": curve, "weight": rng.randint(1, 4)}
        if fades:
            part["channel"] = {"least": 0.7, "greatest": 1.3, "coherence_slots": rng.choice([100, 1000])}
        slices.append(part)
    return SlicingScenario.model_validate(
        {
            "blocks": blocks,
            "control_delay_slots": rng.randint(0, 8),
            "slices": slices,
            "reports_loss": not terse,
            "reports_latency": not terse,
        }
    )
