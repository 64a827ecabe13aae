"""The report as plain text."""

from collections.abc import Iterable, Iterator, Sequence
import math
import textwrap

from mujoco_parity import errors
from mujoco_parity.core import ledger
from mujoco_parity.core import results
from mujoco_parity.report import document as document_lib
from mujoco_parity.report import ranking

_INDENT = '  '
_LARGE = (document_lib.Section, document_lib.Table, document_lib.Paste)
_MOST_FINDINGS = 12
_MOST_NAMES = 4
_SAME_COST = 2.0**-23  # one step of a float32
_OUTCOMES = {
  'agrees': ('ok', ''),
  'chaos': ('ok', '; chaos: each step passes, and a shadow parts too'),
  'fault': ('drifts', '; see the findings'),
  'another model': ('drifts', '; its contacts and limits are another model'),
}
# only what passed may read as ok
OK = 'ok'
_WORDS = {'passed': OK, 'failed': 'DIFFERS'}


def table(rows: Sequence[Sequence[str]]) -> list[str]:
  """Returns rows with their columns aligned."""
  rows = [list(map(errors.printable, row)) for row in rows]
  widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
  return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def render(
  document: document_lib.Document,
  verbose: bool = False,
  width: int | None = None,
) -> str:
  """Returns a document as text.

  Args:
    document: what to render.
    verbose: whether to include what is otherwise left to the page.
    width: at which to wrap sentences. Without it each is one line, for grep.
  """
  parts = [
    render(part, verbose, width)
    for part in document.parts
    if verbose or not part.minor
  ]
  if not document.subject:
    own = lines(document.blocks, verbose, width)
    return '\n\n'.join([*parts, '\n'.join(own)])
  headline = errors.printable(f'{document.verdict}: {document.subject}')
  own = lines(document.blocks, verbose, width, _INDENT)
  return '\n\n'.join(['\n'.join([headline, *own]), *parts])


def lines(
  blocks: Iterable[document_lib.Block],
  verbose: bool = False,
  width: int | None = None,
  indent: str = '',
) -> list[str]:
  """Returns the lines of some blocks, with an empty one around large ones."""
  found: list[str] = []
  was_large = False
  for block in _shown(blocks, verbose):
    if own := _block(block, verbose, width, indent):
      is_large = len(indent) <= len(_INDENT) and isinstance(block, _LARGE)
      if found and (is_large or was_large):
        found.append('')
      found += own
      was_large = is_large
  return found


def _shown(
  blocks: Iterable[document_lib.Block], verbose: bool
) -> Iterator[document_lib.Block]:
  for block in blocks:
    if isinstance(block, document_lib.Verbose):
      yield from _shown(block.blocks if verbose else (), verbose)
    elif isinstance(block, document_lib.Brief):
      yield from () if verbose else (block.text,)
    else:
      yield block


def _block(
  block: document_lib.Block, verbose: bool, width: int | None, indent: str
) -> list[str]:
  """Returns a block's lines. A plot or a 3D view has none."""
  inner = indent + _INDENT

  def wrapped(text: str, indent: str = indent) -> list[str]:
    text = errors.printable(text)
    if width is None:
      return [indent + text] if text else []
    return textwrap.wrap(
      text,
      width,
      initial_indent=indent,
      subsequent_indent=indent + _INDENT,
      break_long_words=False,
      break_on_hyphens=False,
    )

  match block:
    case str():
      return wrapped(block)
    case document_lib.Labelled(label, text):
      return wrapped(f'{label}: {text}')
    case document_lib.Paste(lead, pasted):
      return wrapped(lead) + [inner + errors.printable(t) for t in pasted]
    case document_lib.Items(lead, items):
      return wrapped(lead) + [t for item in items for t in wrapped(item, inner)]
    case document_lib.Table(columns, rows):
      cells = [[c if isinstance(c, str) else c.text for c in r] for r in rows]
      return [indent + line for line in table([columns, *cells])]
    case document_lib.Section(title, blocks):
      return wrapped(title) + lines(blocks, verbose, width, inner)
  return []


def render_results(found: Sequence[results.Result]) -> str:
  """Returns each result; for many models, only what is wrong, then a table."""
  models = list(dict.fromkeys(result.model for result in found))
  brief = len(models) > 1
  # a note that several matches share is said once, at the end
  notes = [n for r in found if r.verdict == results.MATCH for n in r.notes]
  shared = [n for n in dict.fromkeys(notes) if brief and notes.count(n) > 1]
  shown = [
    r
    for r in found
    if not brief or r.verdict != results.MATCH or {*r.notes} - {*shared}
  ]
  blocks = [list(_result(result, brief)) for result in shown]
  if len(found) > 1:
    backends = list(dict.fromkeys(result.backend for result in found))
    cells = {(r.model, r.backend): _summary(r) for r in found}
    rows = [[m, *(cells.get((m, b), '') for b in backends)] for m in models]
    blocks.append(table([['model', *backends], *rows]))
    blocks[-1] += [f'note: {note}' for note in shared]
  return '\n\n'.join(
    '\n'.join(map(errors.printable, block)) for block in blocks
  )


def _summary(result: results.Result) -> str:
  stages = dict.fromkeys(f.stage for f in result.findings if f.accepted is None)
  listed = [', '.join(stages)] if stages else list(reservations(result))
  return result.verdict + (f' ({"; ".join(listed)})' if listed else '')


def reservations(result: results.Result) -> Iterator[str]:
  """Yields what a verdict does not cover, for its headline."""
  coverage = result.coverage
  if coverage.stages_not_judged:
    yield f'not judged: {", ".join(coverage.stages_not_judged)}'
  if coverage.stages_in_part:
    yield f'judged in part: {", ".join(coverage.stages_in_part)}'
  if coverage.undecided:
    yield f'undecided in {_count(sum(coverage.undecided.values()), "state")}'


def _result(result: results.Result, brief: bool) -> Iterator[str]:
  device = f' ({result.device})' if result.device else ''
  headline = f'{result.verdict}: {result.model} on {result.backend}{device}'
  yield '; '.join([headline, *reservations(result)])
  if result.reason:
    yield f'  {result.reason}'
  if result.cause:
    yield from _cause(result.cause, '  ')
  if result.stages and not brief:
    states = _count(result.states, 'state')
    states += f' of {_count(result.worlds, "world")}' if result.worlds else ''
    yield f'  {states}, {result.tolerance} tolerance, {shadow_text(result)}'
    yield ''
    yield from (f'  {line}' for line in table(list(stage_rows(result))))

  groups = ranking.groups(result.findings)
  for lead, *others in groups[:_MOST_FINDINGS]:
    yield ''
    yield from (f'  {line}' for line in finding_lines(lead))
    yield from (f'    with this cause too: {_brief(each)}' for each in others)
  if more := sum(map(len, groups[_MOST_FINDINGS:])):
    yield f'  and {more} more findings, which --json lists'

  closing = [f'note: {note}' for note in result.notes]
  if result.model_differences:
    closing.append(
      f'the models differ in {_some(result.model_differences, "; ")}'
    )
  if result.stages and not brief:
    closing += _coverage(result.coverage)
  yield from [''] * bool(closing) + [f'  {line}' for line in closing]


def shadow_text(result: results.Result) -> str:
  if not result.native_share:
    return 'emulated shadow'
  rest = '' if result.native_share == 1 else ', emulated in the rest'
  share = math.floor(100 * result.native_share)
  return (
    f'native float32 shadow (MuJoCo {result.native_version}) in {share}%{rest}'
  )


def stage_rows(result: results.Result) -> Iterator[tuple[str, str, str]]:
  for stage in result.stages:
    text = f'{stage.error:.2g} of tolerance'
    if stage.status == 'undecided':
      text = f'in {_count(stage.undecided, "state")}; else {text}'
    elif stage.status == 'follows':
      text = 'from another finding'
    text += f', in {stage.states} states' * (stage.states < result.states)
    word = _WORDS.get(stage.status, stage.status)
    off = {name for finding in result.findings for name in finding.sensors}
    if stage.name == 'sensors' and word == OK and off:
      word = 'follows'
      text += f'; end to end, {_count(len(off), "sensor")} off by the findings'
    yield stage.name, word, text
  if rollout := result.rollout:
    word, why = _rollout_status(result, rollout)
    yield (
      'rollout',
      word,
      f'within {rollout.threshold:g} for {rollout.backend_horizon} of '
      f'{rollout.reference_horizon} steps, {rollout.shadow} shadow for '
      f'{rollout.shadow_horizon}{why}',
    )
    if spread := rollout.spread:
      yield from (('', '', text) for text in _spread(spread))


def parting_step(rollout: results.Rollout) -> int | None:
  """Returns the step, from 0, after which qpos is first over the threshold.

  This is the one measure by which the engines part, in every report.

  Args:
    rollout: of level 3.
  """
  horizon = rollout.backend_horizon
  return horizon if horizon < rollout.reference_horizon else None


def _rollout_status(
  result: results.Result, rollout: results.Rollout
) -> tuple[str, str]:
  """Returns the rollout's word, and what follows its figures."""
  word, why = _OUTCOMES[rollout.outcome]
  if word != OK and parting_step(rollout) is None:
    stands = any(f.level == 3 and f.accepted is None for f in result.findings)
    word = _WORDS['failed'] if stands else 'accepted'
    return word, '; it stays close, but a step of it has a finding'
  steps = [t for n, t in result.ledger.items() if n.startswith('rollout.')]
  if word == OK and any(each.undecided for each in steps):
    return 'undecided', ''
  if word == OK and any(t.failed + t.accepted + t.follows for t in steps):
    return 'follows', '; from another finding'
  return word, why


def _spread(spread: results.Spread) -> Iterator[str]:
  backend, shadow = (
    f'{each[0]} to {each[-1]}, median {each[2]}'
    for each in (spread.backend_horizons, spread.shadow_horizons)
  )
  worlds = _count(spread.worlds, 'world')
  yield f'horizons in {worlds}: {backend}; of the shadow: {shadow}'
  judged = ', '.join(map(str, spread.judged))
  yield f'judged step by step in the worlds that drift most: {judged}'
  if spread.overflow_step is not None:
    yield f'ended at step {spread.overflow_step}, where a buffer overflowed'


def title(finding: results.Finding) -> str:
  component = f', {finding.component}' if finding.component else ''
  return f'{finding.stage}: {finding.field} of {finding.element}{component}'


def extent(finding: results.Finding) -> str:
  place = 'step' if finding.level == 3 else 'state'
  text = f'in {_count(finding.failing_states, place)}'
  return text + (f' ({100 * finding.share:.3g}%)' if finding.share else '')


def _brief(finding: results.Finding) -> str:
  return f'{title(finding)}, {extent(finding)}'


def _consequences(finding: results.Finding) -> Iterator[str]:
  """Yields what a finding does to the next velocities and to the sensors."""
  if finding.largest_effect is not None:
    yield f'effect: the next qvel is off by up to {finding.largest_effect:.2g}'
  readings = [
    f'{name} reads {each.value:.4g} for {each.reference:.4g}'
    for name, each in finding.sensors.items()
  ]
  if readings:
    yield f'end to end: {_some(readings, "; ")}'


def finding_lines(finding: results.Finding) -> Iterator[str]:
  """Describes one finding."""
  yield title(finding) + ' (accepted)' * (finding.accepted is not None)
  if finding.accepted is not None:
    yield f'  {finding.accepted}'
    yield from (f'  {line}' for line in _consequences(finding))
    return
  yield from (f'  {line}' for line in figures(finding))
  if finding.cause:
    yield from _cause(finding.cause, '  ')
  else:
    yield '  cause: unexplained'


def figures(finding: results.Finding) -> Iterator[str]:
  """Yields a finding's numbers, and where it arises."""
  place = 'step' if finding.level == 3 else 'state'
  size = f', {finding.error:.3g} times the tolerance' * math.isfinite(
    finding.error
  )
  yield f'reference {finding.reference:.8g}, backend {finding.value:.8g}{size}'
  effect = ''
  if finding.effect is not None:
    effect = f', where the next qvel is off by {finding.effect:.2g}'
  yield f'{extent(finding)}; worst in {place} {finding.state}{effect}'
  if not finding.reached:
    yield "only from scattered starts, not along the model's own trajectory"
  yield from _consequences(finding)
  if finding.world is not None:
    worlds = _count(finding.failing_worlds or 1, 'world')
    yield f'in {worlds}; worst in world {finding.world}'
    yield from (f'  where {text}' for text in finding.world_values)
  if others := [name for name in finding.elements if name != finding.element]:
    yield f'also in {_some(others)}'
  if finding.stage == 'solver' and (text := _solve(finding)):
    yield text
  if finding.needs:
    yield f'needs: {"; ".join(finding.needs)}'


def _solve(finding: results.Finding) -> str | None:
  """Reads the float64 cost and gradient of the backend's solution."""
  measures = finding.measures
  cost, best = measures.get('backend_cost'), measures.get('reference_cost')
  if cost is None or best is None or not math.isfinite(finding.error):
    return None
  # a solver that stopped early sees the imbalance that we see
  if math.isclose(cost, best, rel_tol=_SAME_COST):
    verdict = 'float32 cannot tell the two apart'
  elif cost < best:
    verdict = 'the reference stopped earlier'
  elif 'backend_imbalance' not in measures:
    verdict = 'the backend did not reach the optimum'
  elif measures['backend_imbalance'] > measures['backend_gradient'] / 10:
    verdict = 'the backend stopped early'
  else:
    verdict = 'the backend solved another problem'
  return f'float64 cost {cost:.8g} against {best:.8g}: {verdict}'


def _cause(cause: results.Cause, indent: str) -> Iterator[str]:
  yield f'{indent}cause: {cause.id}: {cause.evidence}'
  yield f'{indent}remedy: {cause.remedy}'


def doubts(coverage: results.Coverage) -> Iterator[str]:
  """Yields why some states are undecided."""
  for doubt, why in ledger.DOUBTS.items():
    if count := coverage.undecided.get(doubt.name.lower()):
      yield f'undecided in {_count(count, "state")}: {why}'


def _coverage(coverage: results.Coverage) -> Iterator[str]:
  yield from doubts(coverage)
  if coverage.not_compared:
    yield f'not compared: {_some(coverage.not_compared)}'
  never = [
    f'{each.missed} of {each.total} {heading}'
    for heading, each in coverage.never_exercised.items()
    if each.missed
  ]
  if never:
    yield f'never exercised: {", ".join(never)}'


def _count(number: int, noun: str) -> str:
  return f'{number} {noun}' + 's' * (number != 1)


def _some(names: Sequence[str], separator: str = ', ') -> str:
  more = len(names) - _MOST_NAMES
  return separator.join(names[:_MOST_NAMES]) + f' and {more} more' * (more > 0)
