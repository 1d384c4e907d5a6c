"""What a job noticed about the data."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """One thing that a job noticed.

    Attributes:
        kind: "left_out" (files), "mismatched" (pairs), "classes" or "suspect_labels".
        count: How many of those there are.
        summary: A sentence for people.
        details: Lines that go under it.
    """

    kind: str
    count: int
    summary: str
    details: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [self.summary, *(f"  {line}" for line in self.details)]

    def __str__(self) -> str:
        return "\n".join(self.lines())
