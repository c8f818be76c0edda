"""What a check says."""

from dataclasses import dataclass
from typing import Literal

Topic = Literal["reports", "fields", "slots", "timing", "applied", "units"]


@dataclass(frozen=True)
class Finding:
    topic: Topic
    seen: str
    remedy: str
    # False for advice: the cell works as it is.
    fault: bool = True
