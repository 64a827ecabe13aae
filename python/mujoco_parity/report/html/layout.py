"""What a page is made of, and the page of `check`.

A command with a page of its own builds a `Page` from these parts.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from mujoco_parity.core import results
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import findings
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections


class Replay(NamedTuple):
  """A result's 3D view and the plots that seek in it, as far as it has them."""

  result: results.Result


class Grid(NamedTuple):
  """Charts side by side, where there is room."""

  charts: Sequence[charts.Chart]


Block = Markup | charts.Chart | Grid | Replay


class Page(NamedTuple):
  """One command's report.

  Attributes:
    question: what the command answers; it stands above all else.
    top: what is always shown. `markup.tab_link` in it opens a tab.
    tabs: of which one is shown at a time. Each has at most one `Replay`.
    first: the tab that is open at first.
  """

  question: str
  top: Sequence[Block]
  tabs: Sequence[Sequence[Block]]
  first: int = 0


def of_check(found: Sequence[results.Result]) -> Page:
  """Returns the page of `check`, and of commands that have no other."""
  tabs = [[*sections.verdict(each), *evidence(each)] for each in found]
  return by_result('Does the backend compute what MuJoCo does?', found, tabs)


def by_result(
  question: str,
  found: Sequence[results.Result],
  tabs: Sequence[Sequence[Block]],
  words: Mapping[str, str] | None = None,
) -> Page:
  """Returns a page with a tab for each result, and a table to choose from.

  Args:
    question: what the command answers.
    found: the results.
    tabs: what is shown of each.
    words: what to call the verdicts, if their own names would mislead.
  """
  top = [
    markup.tag('h1', f'{len(found)} results'),
    sections.index(found, words or {}),
  ]
  differing = (n for n, r in enumerate(found) if r.verdict == results.DIFFERS)
  return Page(question, top * (len(found) != 1), tabs, next(differing, 0))


def evidence(result: results.Result) -> Iterator[Block]:
  """Yields a check's findings, replay, plots and coverage."""
  yield from findings.cards(result)
  if differences := result.model_differences:
    ways = f'{len(differences)} way' + 's' * (len(differences) > 1)
    yield markup.folded(f'The models differ in {ways}', differences)
  yield Replay(result)
  yield from sections.coverage(result)
