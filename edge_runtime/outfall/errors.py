"""The one error that users see."""

from collections.abc import Iterable


class OutfallError(Exception):
    """Says what is wrong, where, and how to mend it. It is shown without a traceback."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or a list of them."""
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    names = list(by_lower_case.values())
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:20]) + (", ..." if names[20:] else "")


def describe_failure(error: Exception) -> str:
    """For an error of any kind, such as a model's."""
    return (str(error) if isinstance(error, OutfallError) else f"{type(error).__name__}: {error}")[:1000]
