"""The real service, while its judge misbehaves in every way that servers do."""

import itertools

from slotwise.controller.client.client import Client
from slotwise.simulator.scenario import load_scenario
from support.service import eventually

FAULTS = {
    "unknown-model": "no model",
    "too-long": "context size",
    "loading": "unavailable",
    "rate-limited": "rate limited",
    "hang": "no answer",
    "cut-off": "cut off",
}


class Node:
    """Each look at the service is preceded by slots that must all be decided."""

    def __init__(self, service, client):
        self.service, self.world, self.slots = service, load_scenario("edge-paper").world(0), itertools.count()
        self.cell = client.open(self.world.spec)
        self.next = self.world.fallback(), 0

    def step(self):
        for slot in itertools.islice(self.slots, 20):
            decision = self.cell.decide(self.world.step(slot, *self.next))
            self.next = decision.allocation, decision.learning_blocks

    def until(self, condition):
        eventually(lambda: self.step() or condition(), pause=0.05)

    def until_health_says(self, reason):
        self.until(lambda: reason in self.service.get("/healthz")[1])

    def until_it_trains(self):
        before = self.updates()
        self.until(lambda: self.updates() > before and not self.service.metric("slotwise_reward_fault"))

    def updates(self):
        return self.service.metric("slotwise_learner_updates_total")


def test_the_service_decides_through_every_fault_trains_through_none_and_recovers(judge, start_service):
    judge.behaviour = "unknown-model"
    settings = {"llm_timeout_seconds": 1, "llm_label_share": 0.2, "llm_call_budget": 10**6}
    service = start_service("--reward", "llm", "--llm-url", judge.url, **settings)
    with Client(service.address, deadline_seconds=60) as client:
        node = Node(service, client)
        node.until_health_says("no model")
        assert node.updates() == 0 == service.metric("slotwise_llm_judge_trusted")
        judge.behaviour = "good"
        node.until_it_trains()

        judge.stop()
        node.until_health_says("can't be reached")
        stopped_at = node.updates()
        judge.behaviour = "unknown-model"
        judge.start()
        for judge.behaviour, reason in list(FAULTS.items()):
            node.until_health_says(reason)
        assert node.updates() == stopped_at and service.metric("slotwise_reward_fault") == 1
        assert service.get("/readyz")[0] == 200

        judge.behaviour = "good"
        node.until_it_trains()
        assert service.metric("slotwise_llm_judge_trusted") == 1
        for cause in ("unknown_model", "rejected", "unavailable", "rate_limited", "timeout", "cut_off", "unreachable"):
            assert service.metric("slotwise_llm_failures_total", cause=cause) > 0


def test_decisions_are_made_while_a_call_is_hanging(judge, start_service):
    service = start_service("--reward", "llm-direct", "--llm-url", judge.url, llm_timeout_seconds=3600)
    with Client(service.address, deadline_seconds=60) as client:
        node = Node(service, client)
        node.until_it_trains()
        judge.behaviour = "hang"
        node.until(lambda: judge.at_once == 4)
        calls = judge.calls
        node.until(lambda: service.metric("slotwise_llm_samples_dropped_total") > 0)
        assert (judge.calls, judge.at_once) == (calls, 4)
        assert service.stop() == 0
