"""What the portal tells a waiting ApplicationMaster, which sees only its own containers."""

from dataclasses import dataclass

ADVICE_NAME = "advice.json"


@dataclass(frozen=True)
class Advice:
    first_in_line: bool = False
    """No gang is ahead of it, so it may hold part of its containers for longer each round."""
    avoid: tuple[str, ...] = ()
    """The hosts with no room for it. Empty unless it is stuck while another host has room."""
