"""Maps for large teams."""


def field(collectors, side=25):
    """An open square with the collectors in its top rows."""
    inner = side - 2
    cells = ("G.." * collectors).ljust(inner * inner, "g")
    rows = [f"#{cells[start : start + inner]}#" for start in range(0, len(cells), inner)]
    return "\n".join(["#" * side, *rows, "#" * side])
