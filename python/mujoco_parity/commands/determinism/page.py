"""The page of `determinism`: whether each mode repeats, and at what cost."""

from collections.abc import Iterator, Sequence

from mujoco_parity.commands.determinism import text
from mujoco_parity.commands.determinism.result import Determinism
from mujoco_parity.core import results
from mujoco_parity.report.html import findings
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Determinism: does the backend repeat itself, bit for bit?'
_WORDS = {results.MATCH: 'repeats', results.DIFFERS: 'does not repeat'}


def build(found: Sequence[Determinism]) -> layout.Page:
  tabs = [list(_backend(each)) for each in found]
  return layout.by_result(_QUESTION, [e.result for e in found], tabs, _WORDS)


def _backend(found: Determinism) -> Iterator[layout.Block]:
  result = found.result
  facts = [text.extent(found)] if found.modes else []
  yield from sections.heading(result, facts, word=_WORDS.get(result.verdict))
  if not found.modes:
    return
  yield tag(
    'p',
    f'This compares {result.backend} with itself. Whether it agrees with '
    'MuJoCo is a question for ',
    tag('code', 'check'),
    '.',
    class_='answer',
  )
  columns, *rows = text.rows(found)
  costs = markup.muted(
    f'The time is for a step of all {found.worlds} worlds, and the distance at '
    'the end is in qpos.'
  )
  yield markup.card(markup.table(columns, rows), costs)
  yield from sections.notes(result.notes)

  words = {}
  for mode, finding in text.parted(found):
    title, *details = text.finding_lines(mode, finding)
    gist = f'This is the first output that differs: {details[0].strip()}.'
    words[id(finding)] = findings.Words(title, gist, details)
  yield from findings.cards(result, lambda finding: words[id(finding)])
  yield layout.Replay(result)
