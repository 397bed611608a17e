"""Names from users and files, as text that is safe to show."""


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
