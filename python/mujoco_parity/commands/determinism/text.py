"""The results of `determinism` as plain text."""

from collections.abc import Iterator, Sequence

from mujoco_parity import errors
from mujoco_parity.commands import timing
from mujoco_parity.commands.determinism.result import Determinism
from mujoco_parity.commands.determinism.result import Mode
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
  yield f'  {extent(found)}'
  yield ''
  yield from (f'  {line}' for line in terminal.table(rows(found)))
  for mode, finding in parted(found):
    yield ''
    yield from (f'  {line}' for line in finding_lines(mode, finding))
    if finding.cause:
      yield f'    {finding.cause.evidence}: {finding.cause.remedy}'
  yield from [''] * bool(result.notes) + [f'  note: {n}' for n in result.notes]


def extent(found: Determinism) -> str:
  return f'two runs of {found.worlds} worlds, {found.result.states} steps'


def rows(found: Determinism) -> list[list[str]]:
  """Returns the table of the modes, with its heading."""
  table = [['mode', 'run to run', 'world to world', 'ms a step', 'MiB']]
  first, alone = found.modes[0], found.worlds == 1
  for each in found.modes:
    table.append([
      each.mode,
      _scatter(each.outcome.runs),
      quantities.NONE if alone else _scatter(each.outcome.worlds),
      *_cost(each.cost, None if each is first else first.cost),
    ])  # fmt: skip
  return table


def parted(found: Determinism) -> Iterator[tuple[Mode, results.Finding]]:
  """Yields each mode that parts, and its finding."""
  modes = [each for each in found.modes if each.outcome.finding]
  return zip(modes, found.result.findings, strict=True)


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


def finding_lines(mode: Mode, finding: results.Finding) -> Iterator[str]:
  """Describes where a mode parts, but for the cure."""
  yield f'{mode.mode}: step {finding.state}, {terminal.title(finding)}'
  yield f'  {finding.reference:.9g} in one run, {finding.value:.9g} in another'
  if finding.stage == 'rollout':
    yield '  that step did not part again on fresh data: its stage is unknown'
  if mode.outcome.contact_order_varies:
    yield '  the order of the contacts varies too, and with it that of sums'
