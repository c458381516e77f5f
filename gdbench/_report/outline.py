"""The names by which a page's parts are reached: anchors for links, and labels for screen readers."""

from collections import Counter
from collections.abc import Sequence


class Outline:
    """Hands out names as one page is written, from top to bottom.

    Args:
        titles: Those of the sections that a table may link to. Of several with one title, the first is linked.
    """

    def __init__(self, titles: Sequence[str]) -> None:
        self.anchors = {title: f"part-{position}" for position, title in enumerate(dict.fromkeys(titles), 1)}
        self._unplaced = dict(self.anchors)
        self._labels: Counter[str] = Counter()

    def place(self, title: str) -> str:
        """The anchor of the section with this title, or "" if an earlier one took it."""
        return self._unplaced.pop(title, "")

    def label(self, title: str, within: Sequence[str]) -> str:
        """A name that no other chart or table has. `within` is its section's title, then the labels of its tabs."""
        section, *tabs = within
        unsaid = [tab for tab in tabs if tab.casefold() not in title.casefold()]
        label = f"{section}: {', '.join([title, *unsaid])}"
        self._labels[label] += 1
        count = self._labels[label]
        return label if count == 1 else f"{label} ({count})"
