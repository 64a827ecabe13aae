"""What a check judged and what it left out, stage by stage."""

from collections.abc import Iterator
import math

from mujoco_parity.core import ledger
from mujoco_parity.core import results
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Status
from mujoco_parity.report.document import Table
from mujoco_parity.report.document import Verbose

OK = 'ok'  # only what passed may read as this
_WORDS = {'passed': OK, 'failed': 'DIFFERS'}
_OUTCOMES = {
  'agrees': (OK, ''),
  'chaos': (OK, '; this is chaos, since each step passes'),
  'accepted': ('accepted', '; the accepted findings account for that'),
  'fault': ('drifts', '; see the findings'),
  'another model': ('drifts', '; its contacts and limits are another model'),
}


def reservations(result: results.Result) -> Iterator[str]:
  """Yields what a verdict does not cover, for its headline."""
  coverage = result.coverage
  if coverage.stages_not_judged:
    yield f'not judged: {", ".join(coverage.stages_not_judged)}'
  if coverage.stages_in_part:
    yield f'judged in part: {", ".join(coverage.stages_in_part)}'
  if coverage.undecided:
    undecided = sum(coverage.undecided.values())
    yield f'undecided in {words.count(undecided, "state")}'


def doubts(result: results.Result) -> Iterator[str]:
  """Yields why some states are undecided."""
  for doubt, why in ledger.DOUBTS.items():
    if count := result.coverage.undecided.get(doubt.name.lower()):
      yield f'The check is undecided in {words.count(count, "state")}: {why}.'


def gaps(result: results.Result) -> Iterator[str]:
  """Yields a sentence on each thing that a `match` says nothing about."""
  coverage = result.coverage
  yield from doubts(result)
  if never := [
    f'{each.missed} of {each.total} {heading}'
    for heading, each in coverage.never_exercised.items()
    if each.missed
  ]:
    yield f'These states never exercised {", ".join(never)}.'
  if coverage.not_compared:
    yield f'The check left out {words.some(coverage.not_compared)}.'


def section(result: results.Result) -> Section:
  """Returns the table of the stages, and all that was left out."""
  coverage = result.coverage
  rows = [(name, Status(word), text) for name, word, text in stage_rows(result)]
  blocks: list[Block] = [
    Table(('stage', 'status', 'largest error'), rows),
    f'The tolerance is {result.tolerance}, with {_shadow(result)}.',
    *_spread(result.rollout.spread if result.rollout else None),
    *gaps(result),
  ]
  if coverage.ambiguous_states:
    states = words.count(coverage.ambiguous_states, 'state')
    blocks.append(f'In {states}, rounding alone can change a contact.')
  named = [f'Not compared: {", ".join(coverage.not_compared) or "nothing"}.']
  for heading, each in coverage.never_exercised.items():
    if each.missed:
      more = each.missed - len(each.names)
      rest = f' and {more} more' if more > 0 else ''
      named.append(
        f'Never exercised, of {heading}: {", ".join(each.names)}{rest}.'
      )
  blocks.append(Verbose(named, 'What was left out, by name'))
  return Section('Stages and coverage', blocks)


def _shadow(result: results.Result) -> str:
  if not result.native_share:
    return 'an emulated shadow'
  share = math.floor(100 * result.native_share)
  text = f'a native float32 shadow (MuJoCo {result.native_version}) in {share}%'
  return text if result.native_share == 1 else f'{text}, emulated in the rest'


def stage_rows(result: results.Result) -> Iterator[tuple[str, str, str]]:
  """Yields each stage's name, a word for its status, and what is behind it."""
  off = {name for finding in result.findings for name in finding.sensors}
  for stage in result.stages:
    word = _WORDS.get(stage.status, stage.status)
    # rounding is sampled only until it covers the error, so the ratio of a
    # stage that passed says nothing about how near it came to failing
    text = 'within rounding'
    if stage.status in ('failed', 'accepted'):
      text = f'{stage.error:.2g} times the tolerance'
    elif stage.status == 'undecided':
      text = f'in {words.count(stage.undecided, "state")}; else {text}'
    elif stage.status == 'follows':
      text = 'from another finding'
    elif result.tolerance == 'table':
      text = 'within the tolerance'
    if stage.states < result.states:
      text += f', in {words.count(stage.states, "state")}'
    if stage.name == 'sensors' and word == OK and off:
      word = 'follows'
      text += f'; the findings put {words.count(len(off), "sensor")} off'
    yield stage.name, word, text
  if rollout := result.rollout:
    word, why = rollout_status(result, rollout)
    yield (
      'rollout',
      word,
      f'within {rollout.threshold:g} for {rollout.backend_horizon} of '
      f'{rollout.reference_horizon} steps, {rollout.shadow} shadow for '
      f'{rollout.shadow_horizon}{why}',
    )


def parting_step(rollout: results.Rollout) -> int | None:
  """Returns the step, from 0, after which qpos is first over the threshold."""
  horizon = rollout.backend_horizon
  return horizon if horizon < rollout.reference_horizon else None


def rollout_status(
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


def _spread(spread: results.Spread | None) -> Iterator[str]:
  if spread is None:
    return
  backend, shadow = (
    f'{each[0]} to {each[-1]} steps, {each[2]} at the median'
    for each in (spread.backend_horizons, spread.shadow_horizons)
  )
  yield (
    f'Over {words.count(spread.worlds, "world")}, the backend stays close for '
    f'{backend}; the shadow for {shadow}.'
  )
  judged = ', '.join(map(str, spread.judged))
  yield f'The worlds that drift most were judged step by step: {judged}.'
  if spread.overflow_step is not None:
    yield f'A buffer first overflowed in step {spread.overflow_step}.'
