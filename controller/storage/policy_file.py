"""A policy's weights, with what they are for: an exported policy, or a version that is kept for rollback."""

from dataclasses import dataclass
from pathlib import Path

from slotwise.controller.core.messages import Weights
from slotwise.controller.errors import InputError
from slotwise.controller.storage.archive import Archive, read_archive, write_atomically


@dataclass(frozen=True)
class PolicyFile:
    problem: str
    policy: str
    weights: Weights

    def archive(self) -> Archive:
        facts = {"problem": self.problem, "policy": self.policy, "version": self.weights.version}
        return Archive("policy", facts, self.weights.arrays)


def read_policy(path: Path) -> PolicyFile:
    try:
        archive = read_archive(path)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    if archive.kind != "policy":
        raise InputError(f"{path} is a {archive.kind} checkpoint, not a policy; `slotwise export policy` writes one")
    facts = archive.facts
    return PolicyFile(facts["problem"], facts["policy"], Weights(facts["version"], archive.arrays))


def write_policy(path: Path, contents: bytes) -> None:
    try:
        write_atomically(path, contents)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


def starting_weights(path: Path, chosen: dict[str, str]) -> tuple[str, Weights]:
    """The problem and the weights in a file, which must be of the policy that is `chosen` for that problem."""
    file = read_policy(path)
    if chosen.get(file.problem) != file.policy:
        running = " and ".join(f"{policy} for {problem}" for problem, policy in chosen.items())
        raise InputError(f"{path} holds the {file.problem} policy {file.policy}, but --policy gives {running}")
    return file.problem, file.weights
