"""The results of `policy` as plain text."""

from collections.abc import Iterator, Sequence

from mujoco_parity import errors
from mujoco_parity.commands.policy import result as result_lib
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.commands.policy.result import Figures
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Trial
from mujoco_parity.core import results
from mujoco_parity.report import ranking
from mujoco_parity.report import terminal

COLUMNS = [
  'metric',
  'MuJoCo',
  'shadow',
  'backend',
  'backend - MuJoCo',
  'margin',
  'verdict',
]
_SHARES = {
  result_lib.ALL: 'accounts for the gap',
  result_lib.PART: 'accounts for part of the gap',
  result_lib.NONE: 'is not shown to account for the gap',
}
_MOST_FINDINGS = 5


def render(found: Sequence[Comparison]) -> str:
  """Returns each backend's metrics, and what accounts for a gap."""
  return '\n\n'.join(
    '\n'.join(map(errors.printable, _backend(each))) for each in found
  )


def _backend(found: Comparison) -> Iterator[str]:
  result, figures = found.result, found.figures
  device = f' ({result.device})' if result.device else ''
  yield f'{result.verdict}: {result.model} on {result.backend}{device}'
  if result.reason:
    yield f'  {result.reason}'
  if result.cause:
    yield f'  cause: {result.cause.id}: {result.cause.evidence}'
    yield f'  remedy: {result.cause.remedy}'
  if figures is None:
    return
  yield from (f'  {line}' for line in heading(figures))
  closing = [f'note: {note}' for note in result.notes]
  closing += [f'the models differ in {d}' for d in result.model_differences[:4]]
  groups = ranking.groups(result.findings)
  if more := sum(map(len, groups[_MOST_FINDINGS:])):
    closing.insert(0, f'and {more} more findings, which --json lists')
  for block in filter(None, [
    terminal.table([COLUMNS, *rows(figures)]),
    list(explanation(found)),
    *(list(_findings(*group)) for group in groups[:_MOST_FINDINGS]),
    closing,
  ]):  # fmt: skip
    yield ''
    yield from (f'  {line}' for line in block)


def _findings(lead: results.Finding, *others: results.Finding) -> Iterator[str]:
  yield from terminal.finding_lines(lead)
  for each in others:
    yield f'  with this cause too: {each.field} of {each.element}'


def heading(figures: Figures) -> Iterator[str]:
  if figures.lost:
    yield f'the backend has a NaN or a blow-up in {figures.lost}'
  yield (
    f'{figures.episodes} episodes of {figures.steps} steps at decimation '
    f'{figures.decimation} ({figures.seconds:.3g} s), {figures.shadow} shadow; '
    f'the intervals hold together at {100 * figures.confidence:.6g}%'
  )


def _span(interval: tuple[float, float]) -> str:
  return '{:+.3g} to {:+.3g}'.format(*interval)


def rows(figures: Figures) -> list[list[str]]:
  return [
    [
      name,
      *(f'{mean:.5g}' for mean in (each.reference, each.shadow, each.backend)),
      _span(each.interval),
      f'{each.margin:.3g}',
      _verdict(each),
    ]
    for name, each in figures.metrics.items()
  ]


def _verdict(metric: Metric) -> str:
  if metric.episodes_needed:
    return f'{metric.verdict}: needs about {metric.episodes_needed} episodes'
  return 'DIFFERS' if metric.verdict == results.DIFFERS else metric.verdict


def metric_line(name: str, metric: Metric) -> str:
  return (
    f'{name} is {metric.reference:.5g} on MuJoCo and {metric.backend:.5g} on '
    f'the backend: {_span(metric.interval)}, with a margin of '
    f'{metric.margin:.3g}'
  )


def explanation(found: Comparison) -> Iterator[str]:
  """Yields what is known of why the backend differs, if it does."""
  result, figures = found.result, found.figures
  if figures is None or result.verdict != results.DIFFERS:
    return
  for name, each in figures.metrics.items():
    low, high = each.shadow_interval
    moves = low > each.margin or high < -each.margin
    if moves and each.verdict == results.DIFFERS:
      span = _span(each.shadow_interval)
      yield f'float32 alone moves {name}: the shadow is off by {span}'
  shares = list(_SHARES)
  for trial in sorted(
    figures.trials, key=lambda t: shares.index(t.accounts_for)
  ):
    yield from _trial(trial)
  if all(trial.accounts_for == result_lib.NONE for trial in figures.trials):
    untried = ', since no finding has a setting to try' * (not figures.trials)
    yield f'no cause is shown to account for the gap{untried}'
  if result.states:
    count = len(result.findings)
    listed = f'{count or "no"} finding' + 's' * (count > 1)
    yield f'check has {listed} in {result.states} states of these episodes'


def _trial(trial: Trial) -> Iterator[str]:
  subject = trial.cause
  change = 'with ' + ' '.join(f'--override={each}' for each in trial.overrides)
  if trial.parameters:
    subject = f'the change of {", ".join(trial.parameters)}'
    change = "with the backend model's values in MuJoCo too"
  yield f'{subject} {_SHARES[trial.accounts_for]}; {change}:'
  if trial.reason:
    yield f'  {trial.reason}'
  elif not trial.intervals:
    yield '  no episode is lost'
  for name, interval in trial.intervals.items():
    yield (
      f'  {name} is {trial.reference[name]:.5g} on MuJoCo, and the backend is '
      f'off by {_span(interval)}'
    )
