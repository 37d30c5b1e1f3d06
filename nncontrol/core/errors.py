"""Errors whose message is meant for the user. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class NNControlError(ValueError):
    """Bad input. The message says what was wrong and what to do."""


class NotApplicableError(NNControlError):
    """A method's assumptions exclude this plant. ``compare`` shows the reason in place of a number."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> NNControlError:
    """The error for a name that is not among ``known``, with the nearest one suggested."""
    choices = list(known)
    spelled = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), spelled, n=1)
    hint = f" did you mean {spelled[nearest[0]]!r}?" if nearest else ""
    return NNControlError(f"unknown {kind} {name!r};{hint} choose from: {', '.join(choices) or '(none)'}")
