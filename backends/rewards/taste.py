"""What the judge makes of the intent, asked before training, and whether the policy got there."""

import time
from collections import defaultdict, deque
from typing import Any

import numpy as np

from slotwise.backends.rewards.judge import Judge
from slotwise.backends.rewards.prompt import TOP_SCORE
from slotwise.backends.rewards.questions import HOUR, Question, Unit
from slotwise.controller.logs import log

# The multiples of its need at which a unit is scored, for one resource at a time.
MULTIPLES = (0.6, 1, 1.15, 1.3, 1.6, 3)
# A unit is previewed on the median of this many outcomes or more. The policy is measured on the newest.
LEAST_OUTCOMES, KEPT_OUTCOMES = 8, 128
# Units that the intent names are previewed beyond this.
MOST_UNITS = 12
# Where the time matters, the policy is measured within this many hours of the preview's.
NEAR_HOURS = 2
# The policy has got there if what it gives is scored within this many points of the best.
NEAR_POINTS = 10
# A service never ends, so the policy's result is also logged this often.
REPORT_SECONDS = 3600


class Taste:
    """`see` and `summary` belong to the learner's thread, and `preview` to the client pool's."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._reported_at = judge, time.monotonic()
        # By name: the units that are followed, each with its newest outcomes for each time that the judge tells apart.
        self._seen: dict[str, defaultdict[float | None, deque[Question]]] = {}
        # By name, the lines of each preview that has begun.
        self._lines: dict[str, list[dict[str, Any]]] = {}

    def see(self, questions: list[Question]) -> list[Question]:
        """Returns a typical outcome of each unit whose preview is due."""
        judge, amounts = self._judge, self._judge.questions.wording.amounts
        if not judge.has_own_goal:
            return []
        if time.monotonic() - self._reported_at > REPORT_SECONDS:
            self.report()
        named = {unit.name for unit in judge.named}
        for question in questions:
            name = question.unit.name
            if name in self._seen or (name and (len(self._seen) < MOST_UNITS or name in named)):
                seen = self._seen.setdefault(name, defaultdict(lambda: deque(maxlen=KEPT_OUTCOMES)))
                seen[None].append(question)
                for hour in judge.hours if len(judge.hours) > 1 else ():
                    if abs(question.row[HOUR] - hour) <= NEAR_HOURS:
                        seen[hour].append(question)
        due: list[Question] = []
        for name in sorted(self._seen, key=lambda name: name not in named) if judge.trusted else ():
            outcomes = self._seen[name][None]
            if name not in self._lines and len(outcomes) >= LEAST_OUTCOMES:
                self._lines[name] = []
                needs = amounts(np.array([question.row for question in outcomes]))[1].sum(axis=1)
                due.append(outcomes[np.argsort(needs)[len(needs) // 2]]._replace(slot=None))
        return due

    async def preview(self, typical: list[Question]) -> None:
        judge = self._judge
        for question in typical:
            ladders = {
                (hour, index): self._ladder(question.recast(hour=hour), index)
                for hour in judge.hours
                for index in range(len(judge.questions.wording.RESOURCES))
            }
            asked = {rung.row.tobytes(): rung for ladder in ladders.values() for rung in ladder.values()}
            # The rest of the budget is for learning.
            if len(asked) > judge.endpoint.budget.spare() / 2:
                log.warning("llm_call_budget leaves no room to preview %r", question.unit.name)
                continue
            scores = dict(zip(asked, await judge.scores(asked.values())))
            lines = []
            for (hour, index), ladder in ladders.items():
                scored = [(multiple, scores[rung.row.tobytes()]) for multiple, rung in ladder.items()]
                if points := {multiple: round(TOP_SCORE * score) for multiple, score in scored if score is not None}:
                    lines.append(self._line(question.unit, hour, index, points))
            self._lines[question.unit.name] = lines
            if lines:
                log.info("judge_taste", {"text": "\n".join(map(_taste_in_words, lines))})

    def summary(self) -> list[dict[str, Any]]:
        """The previews, each with what the policy has lately given, if it has been seen at that time."""
        wording, lines = self._judge.questions.wording, []
        for name, its_lines in self._lines.items():
            for line in its_lines:
                given = unmet = reached = None
                if outcomes := self._seen[name].get(line["hour"]):
                    amounts = wording.amounts(np.array([question.row for question in outcomes], float))
                    granted, need = (amount[:, wording.RESOURCES.index(line["resource"])] for amount in amounts)
                    if total := need.sum():
                        given, unmet = float(granted.sum() / total), float(np.maximum(need - granted, 0).sum() / total)
                        score = np.interp(given, line["multiples"], line["scores"])
                        reached = bool(score >= max(line["scores"]) - NEAR_POINTS)
                lines.append({**line, "given": given, "unmet": unmet, "reached": reached})
        return lines

    def report(self) -> None:
        self._reported_at = time.monotonic()
        if lines := [_result_in_words(line) for line in self.summary() if line["given"] is not None]:
            log.info("intent_result", {"text": "\n".join(lines)})

    def _ladder(self, question: Question, index: int) -> dict[float, Question]:
        """By the multiple that is really granted, which whole blocks may round. Empty if nothing is needed."""
        questions, ladder = self._judge.questions, {}
        for multiple in MULTIPLES:
            rung = questions.serve(
                question, np.where(np.arange(len(questions.wording.RESOURCES)) == index, multiple, 1)
            )
            granted, need = questions.wording.amounts(rung.row)
            if need[index]:
                ladder[round(float(granted[index] / need[index]), 2)] = rung
        return ladder

    def _line(self, unit: Unit, hour: float, index: int, points: dict[float, int]) -> dict[str, Any]:
        return {
            "unit": unit.name,
            "resource": self._judge.questions.wording.RESOURCES[index],
            "hour": hour if len(self._judge.hours) > 1 else None,
            "multiples": list(points),
            "scores": list(points.values()),
            "best": max(points, key=points.__getitem__),
        }


def _taste_in_words(line: dict[str, Any]) -> str:
    scale = ", ".join(f"{score} at {multiple:g}x" for multiple, score in zip(line["multiples"], line["scores"]))
    return f"{_subject(line)}: the judge likes {line['best']:g}x the need best. It scores {scale}."


def _result_in_words(line: dict[str, Any]) -> str:
    gives = f"the policy gives {line['given']:.2f}x the need, and leaves {line['unmet']:.1%} of it unmet"
    return f"{_subject(line)}: {gives}. The judge's {line['best']:g}x is {'' if line['reached'] else 'not '}reached."


def _subject(line: dict[str, Any]) -> str:
    return f"{line['unit']}, {line['resource']}" + ("" if line["hour"] is None else f", at {line['hour']:02.0f}:00")
