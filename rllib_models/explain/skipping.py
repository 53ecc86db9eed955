"""How an analysis says that it does not apply to a team."""

from collectgame.settings import UsageError


class NotApplicable(UsageError):
    """The team or its game lacks what an analysis needs. A report lists the reason and goes on."""
