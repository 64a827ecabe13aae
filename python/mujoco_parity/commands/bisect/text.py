"""What `bisect` prints."""

from collections.abc import Iterator

from mujoco_parity import errors
from mujoco_parity.commands.bisect.result import Bisection
from mujoco_parity.commands.bisect.result import Side
from mujoco_parity.report import terminal

COLUMNS = ['release', 'MuJoCo', 'verdict', 'findings']
_SIDES = {
  Side.BACKEND: 'the backend changed',
  Side.MUJOCO: 'MuJoCo changed',
  Side.BOTH: 'both changed',
  Side.STATES: 'only the judged states changed',
  Side.UNKNOWN: 'which side changed cannot be told',
}
_MOST_FINDINGS = 3  # in a row of the table


def render(found: Bisection) -> str:
  """Returns the newest verdict, the releases that ran, and the changes."""
  result = found.newest()
  device = f' ({result.device})' if result.device else ''
  title = (
    f'{result.verdict}: {found.model} on {found.backend}{device}, '
    f'{found.package} {found.versions[-1]}'
  )
  lines = [f'  {result.reason}'] * bool(result.reason)
  if found.judged:
    table = terminal.table([COLUMNS, *rows(found)])
    lines += ['', *(f'  {line}' for line in table)]
  for block in filter(None, [*changes(found), gaps(found)]):
    lines += ['', *(f'  {line}' for line in block)]
  title = '; '.join([title, *terminal.reservations(result)])
  return '\n'.join(map(errors.printable, [title, *lines]))


def rows(found: Bisection) -> Iterator[list[str]]:
  for release, each in found.judged.items():
    shown = list(each.findings[:_MOST_FINDINGS])
    if more := len(each.findings) - len(shown):
      shown.append(f'and {more} more')
    listed = '; '.join([*shown, *terminal.reservations(each.result)])
    yield [release, each.versions['mujoco'], each.result.verdict, listed]


def changes(found: Bisection) -> Iterator[list[str]]:
  """Yields the title of each change, with the lines under it."""
  for change in found.changes:
    lines = [f'{change.old} to {change.new}: {change.verdict}']
    if change.skipped:
      lines[0] += f'; the change may be in {", ".join(change.skipped)}'
    for each in change.shifts:
      lines.append(f'  {"came" if each.came else "went"}: {each.finding}')
      lines.append(f'    {_SIDES[each.side]}: {each.evidence}')
    yield lines
  if not found.changes and len(found.judged) > 1:
    yield ['no change: the releases that were judged have the same findings']


def gaps(found: Bisection) -> list[str]:
  """Returns a line for each release that was skipped, and those not run."""
  closing = [f'skipped {each}: {why}' for each, why in found.skipped.items()]
  if found.not_run:
    closing += [
      f'not run: {", ".join(found.not_run)}',
      'a finding that came and went among those is not seen; --every runs them',
    ]
  return closing
