"""Showing users' text as text."""


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, are spelled out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
