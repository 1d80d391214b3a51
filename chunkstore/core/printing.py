"""Printing users' text safely."""


def printable(text: str) -> str:
    """Escape control characters, which a terminal would otherwise obey."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
