"""The results of `determinism` as plain text."""

from collections.abc import Iterator, Sequence

from mujoco_parity import errors
from mujoco_parity.commands import timing
from mujoco_parity.commands.determinism.result import Determinism
from mujoco_parity.commands.determinism.result import Outcome
from mujoco_parity.commands.determinism.result import Scatter
from mujoco_parity.core import results
from mujoco_parity.report import quantities
from mujoco_parity.report import terminal


def render(found: Sequence[Determinism]) -> str:
  """Returns each backend's modes, and where they part."""
  return '\n\n'.join(
    '\n'.join(map(errors.printable, _backend(each))) for each in found
  )


def _backend(found: Determinism) -> Iterator[str]:
  result, modes = found.result, found.modes
  device = f' ({result.device})' if result.device else ''
  yield f'{result.verdict}: {result.model} on {result.backend}{device}'
  if result.reason:
    yield f'  {result.reason}'
  if not modes:
    return
  yield f'  two runs of {found.worlds} worlds, {result.states} steps'
  yield ''
  rows = [['mode', 'run to run', 'world to world', 'ms a step', 'MiB']]
  for each in modes:
    outcome = each.outcome
    alone = found.worlds == 1
    rows.append([
      each.mode,
      _scatter(outcome.runs),
      quantities.NONE if alone else _scatter(outcome.worlds),
      *_cost(each.cost, None if each is modes[0] else modes[0].cost),
    ])  # fmt: skip
  yield from (f'  {line}' for line in terminal.table(rows))

  parted = [each for each in modes if each.outcome.finding]
  for each, finding in zip(parted, result.findings, strict=True):
    yield ''
    lines = _finding(each.mode, each.outcome, finding)
    yield from (f'  {line}' for line in lines)
  yield from [''] * bool(result.notes) + [f'  note: {n}' for n in result.notes]


def _scatter(scatter: Scatter) -> str:
  if scatter.first_step is None:
    return 'bitwise identical'
  return f'part at step {scatter.first_step}, end {scatter.qpos:.2g} apart'


def _cost(
  cost: timing.Cost | str, first: timing.Cost | str | None
) -> tuple[str, str]:
  if isinstance(cost, str):
    return quantities.NONE, quantities.NONE
  base = first if isinstance(first, timing.Cost) else None
  return (
    quantities.milliseconds(cost.seconds, base.seconds if base else None),
    quantities.mebibytes(cost.memory, base.memory if base else None),
  )


def _finding(
  mode: str, outcome: Outcome, finding: results.Finding
) -> Iterator[str]:
  component = f', {finding.component}' if finding.component else ''
  yield (
    f'{mode}: step {finding.state}, {finding.stage}: '
    f'{finding.field} of {finding.element}{component}'
  )
  yield f'  {finding.reference:.9g} in one run, {finding.value:.9g} in another'
  if finding.stage == 'rollout':
    yield '  that step did not part again on fresh data: its stage is unknown'
  if outcome.contact_order_varies:
    yield '  the order of the contacts varies too, and with it that of sums'
  if finding.cause:
    yield f'  {finding.cause.evidence}: {finding.cause.remedy}'
