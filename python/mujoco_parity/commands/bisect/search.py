"""Bisects a row of releases, of which some cannot be judged."""

from collections.abc import Callable, Hashable, Iterable

# what a release shows, by its place in the row; None if it is skipped
Judge = Callable[[int], Hashable | None]


def run(count: int, judge: Judge, first: Iterable[int] = ()) -> None:
  """Calls `judge`, once a release, until each change is between neighbours.

  Args:
    count: how many releases there are.
    judge: runs one.
    first: those to run whatever the others show.
  """
  shown: dict[int, Hashable | None] = {}

  def first_judged(places: Iterable[int]) -> int | None:
    for place in places:
      if place not in shown:
        shown[place] = judge(place)
      if shown[place] is not None:
        return place
    return None

  def split(low: int, high: int) -> None:
    if shown[low] == shown[high]:
      return
    inside = sorted(range(low + 1, high), key=lambda i: abs(2 * i - low - high))
    if (middle := first_judged(inside)) is not None:
      split(low, middle)
      split(middle, high)

  for place in (0, count - 1, *first) if count else ():
    first_judged([place])
  first_judged(range(count))
  first_judged(reversed(range(count)))
  known = sorted(place for place in shown if shown[place] is not None)
  for low, high in zip(known, known[1:], strict=False):
    split(low, high)
