"""What a command found, in a form that the three renderers share.

A command builds one `Document`. `terminal`, `junit` and `html.page` render it,
and know no command. All text is plain text: the renderers escape it.
"""

from collections.abc import Iterable, Iterator, Sequence
import dataclasses
from typing import Any, NamedTuple

import mujoco

from mujoco_parity.core import results
from mujoco_parity.core.states import States

# what becomes of a `Case`
PASSED, FAILED, ERROR, SKIPPED = 'passed', 'failure', 'error', 'skipped'
OUTCOMES = {
  results.MATCH: PASSED,
  results.DIFFERS: FAILED,
  results.INCONCLUSIVE: ERROR,
}


class Labelled(NamedTuple):
  """A sentence after a word such as `note`, `warning`, `cause` or `remedy`."""

  label: str
  text: str


class Paste(NamedTuple):
  """A sentence, and under it lines to copy as they are."""

  lead: str
  lines: Sequence[str]


class Items(NamedTuple):
  """A sentence, and a list under it."""

  lead: str
  items: Sequence[str]


class Status(NamedTuple):
  """A table's cell that starts with a word such as `match`, in its colour."""

  text: str


class Link(NamedTuple):
  """A table's cell that opens one of the document's parts on the page."""

  text: str
  part: int


class Table(NamedTuple):
  columns: Sequence[str]
  rows: Sequence[Sequence[str | Status | Link]]


class Chart(NamedTuple):
  """A plot on the page. `html.charts` helps to write its plotly figure."""

  title: str
  caption: str
  figure: dict[str, Any]


class Grid(NamedTuple):
  """Plots that stand side by side where there is room."""

  charts: Sequence[Chart]


class Replay(NamedTuple):
  """A check's states and rollout in 3D, with the plots that seek in them."""

  result: results.Result


class Track(NamedTuple):
  """A model in motion: a row of `states` for each frame."""

  label: str
  mjm: mujoco.MjModel
  states: States


class Motion(NamedTuple):
  """Tracks in 3D side by side, each in a view that follows it.

  They may have different models and lengths. They play together by the `time`
  since their first frames, and one that ends early stays in its last frame.
  If they are `overlaid`, all but the first are ghosts in its view.
  """

  title: str
  caption: str
  tracks: Sequence[Track]
  overlaid: bool = False


class Section(NamedTuple):
  """Blocks under a title: indented in the terminal, and a card on the page.

  Attributes:
    title: a sentence or a heading.
    blocks: what stands under it.
    finding: the one that it describes, which the page can show in a `Replay`.
  """

  title: str
  blocks: Sequence['Block'] = ()
  finding: results.Finding | None = None


class Verbose(NamedTuple):
  """Blocks that show only under --verbose and on the page.

  Attributes:
    blocks: what is shown.
    folded: if given, the page shows only this until it is clicked.
  """

  blocks: Sequence['Block']
  folded: str = ''


class Brief(NamedTuple):
  """A block that stands in for what only --verbose and the page show."""

  block: 'Block'


# a string is a sentence, or a few of them
Block = (
  str
  | Labelled
  | Paste
  | Items
  | Table
  | Chart
  | Grid
  | Replay
  | Motion
  | Section
  | Verbose
  | Brief
)


class Case(NamedTuple):
  """A test case in JUnit. The first line of its text is its message."""

  name: str
  outcome: str = PASSED
  text: str = ''


@dataclasses.dataclass(frozen=True)
class Document:
  """What a command found about one subject.

  Attributes:
    verdict: `match`, `differs` or `inconclusive`.
    subject: what follows the verdict in the first line. A document that only
      lists its parts has none, and the terminal prints it after them.
    blocks: in the order of a reader's questions: do they agree, how much does
      it matter, why, and what do I paste or run next.
    question: what the command answers, which heads the page.
    caveats: what the verdict does not cover. They end the first line.
    cases: for JUnit. Without any, those of the parts count, or the verdict.
    suite: their suite's name, which stays the same from run to run. By default
      it is the subject.
    parts: further documents, of which the page shows one at a time.
    word: what the page calls the verdict, if its own name would mislead.
    minor: whether the terminal prints this part only under --verbose.
    first: the part that the page opens with.
  """

  verdict: str
  subject: str
  blocks: Sequence[Block] = ()
  question: str = ''
  cases: Sequence[Case] = ()
  suite: str = ''
  parts: Sequence['Document'] = ()
  word: str = ''
  minor: bool = False
  first: int = 0
  caveats: Sequence[str] = ()


def worst(verdicts: Iterable[str]) -> str:
  """Returns the verdict of a whole, given those of its parts."""
  found = set(verdicts)
  order = (results.DIFFERS, results.INCONCLUSIVE)
  return next((each for each in order if each in found), results.MATCH)


def combined(parts: Sequence[Document]) -> Document:
  """Returns one document for those of several backends or models."""
  if len(parts) == 1:
    return parts[0]
  rows = [
    (Status(part.word or part.verdict), Link(part.subject, number))
    for number, part in enumerate(parts)
  ]
  verdicts = [part.verdict for part in parts]
  verdict = worst(verdicts)
  return Document(
    verdict,
    '',
    [Table(('verdict', 'of'), rows)],
    parts[0].question if parts else '',
    parts=parts,
    first=verdicts.index(verdict) if parts else 0,
  )


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
  """Yields some blocks, and all that are inside them."""
  for block in blocks:
    yield block
    if isinstance(block, Section | Verbose):
      yield from walk(block.blocks)
