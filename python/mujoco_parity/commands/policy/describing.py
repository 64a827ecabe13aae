"""The document of `policy`: the largest gap, the table, and the cause."""

from collections.abc import Iterator, Sequence
import math

from mujoco_parity.commands.policy import charts
from mujoco_parity.commands.policy import episodes
from mujoco_parity.commands.policy import metrics as metrics_lib
from mujoco_parity.commands.policy import result as result_lib
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.commands.policy.result import Figures
from mujoco_parity.commands.policy.result import Interval
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Trial
from mujoco_parity.core import results
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Case
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Table
from mujoco_parity.report.document import Verbose

_QUESTION = 'Does the policy achieve on the backend what it does on MuJoCo?'
_SAME_TIME = 1.2  # a few timed steps cannot tell a smaller ratio from 1
_ACCOUNTS = {
  result_lib.ALL: 'accounts for the gap',
  result_lib.PART: 'accounts for part of the gap',
  result_lib.NONE: 'is not shown to account for the gap',
}
_REMOVES = {
  result_lib.ALL: 'removes the gap',
  result_lib.PART: 'narrows the gap',
  result_lib.NONE: 'is not shown to narrow the gap',
}


def describe(found: Sequence[Comparison]) -> document.Document:
  return document.combined([_of(each) for each in found])


def _of(found: Comparison) -> document.Document:
  result, figures = found.result, found.figures
  subject, blocks = checks.subject(result), list(checks.reason(result))
  if figures is not None:
    subject += f'; {headline(figures)}'
    blocks = [*_answer(found, figures), *blocks, *checks.warnings(result)]
    blocks += [*_table(found, figures), *_explanation(found, figures)]
    blocks += [*checks.notes(result), *_pictures(found, figures)]
  return document.Document(
    result.verdict,
    subject,
    blocks,
    _QUESTION,
    list(_cases(found)),
    checks.suite(result),
  )


# Numbers.


def _span(interval: Interval) -> str:
  return '{:+.3g} to {:+.3g}'.format(*interval)


def _percent(share: float, sign: str = '+') -> str:
  value = 100 * share
  return f'{value:{sign}.0f}%' if abs(value) >= 9.95 else f'{value:{sign}.2g}%'


def _has_percent(metric: Metric, base: float) -> bool:
  """Whether a share of a mean says anything: not of a rate, nor around zero."""
  return not metric.is_rate and abs(base) > 0.1 * metric.scale


def _gap(metric: Metric, interval: Interval, base: float) -> str:
  """Returns a gap with its interval, as a share of `base` if that serves."""
  middle = sum(interval) / 2
  if not math.isfinite(middle):
    return f'{metric.backend - base:+.3g} (with no interval)'
  if not _has_percent(metric, base):
    return f'{middle:+.3g} ({_span(interval)})'
  low, high = (_percent(end / abs(base)) for end in interval)
  return f'{_percent(middle / abs(base))} ({low} to {high})'


def _share(share: float, interval: Interval) -> str:
  ends = [f'{end:.0%}' if math.isfinite(end) else 'any' for end in interval]
  return f'{share:.0%} ({ends[0]} to {ends[1]})'


# The first lines.


def headline(figures: Figures) -> str:
  """Returns the largest gap and its interval."""
  name = figures.largest_gap
  metric = figures.metrics[name]
  gap = _gap(metric, metric.interval, metric.reference)
  if metric.shown:
    return f'{name} is off by {gap}{_return(figures)}'
  if figures.lost:
    return 'some episodes blow up'
  return f'no gap is shown beyond rounding; the largest is {gap}, in {name}'


def _answer(found: Comparison, figures: Figures) -> Iterator[str]:
  """Yields whether the engines differ, and whether they are near converged."""
  metrics, title = figures.metrics, found.title
  if figures.lost:
    yield words.sentence(f'{title} has a NaN or a blow-up in {figures.lost}')
  lead = metrics[figures.largest_gap]
  if lead.shown:
    text = _sentence(figures.largest_gap, lead, title)
    if lead.verdict == results.DIFFERS:
      yield f'The engines differ: {text}.'
    elif lead.verdict == results.MATCH:
      yield f'The gap is within its margin of {lead.margin:.3g}: {text}.'
    else:
      yield f'A gap is shown, but not that it passes its margin: {text}.'
  elif found.result.verdict == results.MATCH:
    yield (
      f'The policy achieves on {title} what it does on MuJoCo, to within the '
      f'margins: {_margins(figures)}.'
    )

  if name := figures.unconverged:
    metric = metrics[name]
    ours, theirs = (
      _gap(metric, interval, metric.converged)
      for interval in (
        metric.converged_interval,
        metric.backend_converged_interval,
      )
    )
    both = metrics_lib.is_far(metric, metric.backend_converged_interval)
    both |= not metric.shown  # the backend is where MuJoCo is
    who = 'Both engines are' if both else 'MuJoCo is'
    leans = ', and the policy leans on that' if both else ''
    yield (
      f'{who} far from converged{leans}: with the solver converged, {name} is '
      f'{metric.converged:.4g}. Against that, {title} is off by {theirs} '
      f'and MuJoCo by {ours}.'
    )
  elif lead.shown:
    yield 'MuJoCo is not shown to be far from its converged solver.'
  if figures.stages:
    yield _origin(found, figures)


def _margins(figures: Figures) -> str:
  """Returns the gaps that a match has ruled out."""
  texts = []
  for name, metric in figures.metrics.items():
    if metric.required:
      texts.append(f'{metric.margin:.3g} in {name}')
      if _has_percent(metric, metric.reference):
        share = _percent(metric.margin / abs(metric.reference), sign='')
        texts[-1] += f' ({share} of it)'
  return words.some(texts)


def _sentence(name: str, metric: Metric, title: str) -> str:
  return (
    f'{name} is {metric.backend:.5g} on {title} and {metric.reference:.5g} on '
    f'MuJoCo, a gap of {_span(metric.interval)}'
  )


def _return(figures: Figures) -> str:
  """Returns a clause on the return, if another metric has the largest gap."""
  total = figures.metrics.get(episodes.RETURN)
  if total is None or figures.largest_gap == episodes.RETURN:
    return ''
  gap = _gap(total, total.interval, total.reference)
  if total.shown:
    return f', and the return by {gap}'
  return f'; the return shows no gap, at {gap}'


def _origin(found: Comparison, figures: Figures) -> str:
  """Returns the stage with the largest share, with its pairs and its cause."""
  first = figures.stages[0]
  text = f'The gap comes from the {first.stage} stage'
  if not first.interval[0] > 0:
    text = f'No stage is shown to make the gap; the likeliest is {first.stage}'
  if first.stage == 'collision' and figures.pairs:
    text += f', between the geoms {words.some(figures.pairs[0].pairs)}'
  text += f', with a share of {_share(first.share, first.interval)}'
  causes = dict.fromkeys(
    each.cause.id
    for each in found.result.findings
    if each.cause and each.stage == first.stage
  )
  return f'{text}; cause: {", ".join(causes)}.' if causes else f'{text}.'


# The table.


def _verdict(metric: Metric, asks: bool) -> str:
  if metric.verdict == results.DIFFERS:
    return 'DIFFERS'
  if asks and metric.required and metric.episodes_needed:
    return f'{metric.verdict}: needs about {metric.episodes_needed} episodes'
  if metric.verdict == results.MATCH or metric.shown:
    return metric.verdict
  return metric.verdict if asks and metric.required else 'no gap shown'


def _table(found: Comparison, figures: Figures) -> Iterator[Block]:
  asks = found.result.verdict == results.INCONCLUSIVE
  margins = ['margin'] if found.own_margins else []
  rows: list[list[str | document.Status]] = []
  zero = []
  for name, each in figures.metrics.items():
    means = each.backend, each.reference, each.shadow, each.converged
    if not (any(means) or each.required):
      zero.append(name)
      continue
    share = words.NONE
    if _has_percent(each, each.reference):
      share = _percent((each.backend - each.reference) / abs(each.reference))
    rows.append([
      name,
      *(f'{mean:.5g}' for mean in means),
      _span(each.interval),
      share,
      *(f'{each.margin:.3g}' for _ in margins),
      document.Status(_verdict(each, asks)),
    ])  # fmt: skip
  columns = ['metric', 'backend', 'MuJoCo', 'shadow', 'converged']
  yield Table([*columns, 'backend - MuJoCo', 'gap', *margins, 'verdict'], rows)
  yield (
    f'These are the means of {words.count(figures.episodes, "episode")} of '
    f'{words.count(figures.steps, "step")} ({figures.seconds:.3g} s). The '
    f'intervals hold together at {100 * figures.confidence:.6g}%. The shadow '
    'is MuJoCo with the rounding of float32.'
  )
  if zero:
    yield Verbose([f'These are 0 on every engine: {", ".join(zero)}.'])
  for name, each in figures.metrics.items():
    if each.shown and metrics_lib.is_far(each, each.shadow_interval):
      gap = _gap(each, each.shadow_interval, each.reference)
      yield f'float32 alone moves {name}: the shadow is off by {gap}.'


# Where the gap is from.


def _explanation(found: Comparison, figures: Figures) -> Iterator[Block]:
  if figures.traced_steps is None:
    return
  shares = [(each.stage, each.share, each.interval) for each in figures.stages]
  shares += [
    (
      f'collision of {words.some(each.pairs, most=2)}',
      each.share,
      each.interval,
    )
    for each in figures.pairs
  ]
  if shares:
    rows = [[name, _share(share, ends)] for name, share, ends in shares]
    title = (
      f'The gap in {figures.traced} over {figures.traced_steps} steps, as '
      f'MuJoCo takes its stages from {found.title}:'
    )
    yield Section(title, [Table(['stage', 'share of the gap'], rows)])

  listed = found.result.findings
  blamed = {each.stage for each in figures.stages if each.interval[0] > 0}
  leading = [each for each in listed if each.stage in blamed] or listed
  if any(each.parameters and each.serves for each in figures.trials):
    leading = []  # the backend model says it better
  yield from findings.sections(leading, in_full=1)
  if others := [each for each in listed if each not in leading]:
    yield Verbose(list(findings.sections(others)))

  order = list(_ACCOUNTS)
  for trial in sorted(
    figures.trials, key=lambda t: (not t.serves, order.index(t.accounts_for))
  ):
    yield _trial(trial, found.title, figures.traced)
  remedies = [each for each in figures.trials if not each.parameters]
  if remedies and not any(each.serves for each in figures.trials):
    yield 'No change that was tried removes the gap.'


def _trial(trial: Trial, title: str, traced: str | None) -> Section:
  """Returns what one change does to the gap, what it costs, and its lines."""
  if trial.parameters:
    lead = (
      f'The change of {", ".join(trial.parameters)} '
      f"{_ACCOUNTS[trial.accounts_for]}. With the backend model's values in "
      'MuJoCo too:'
    )
  else:
    change = trial.edit or ' '.join(f'--override={o}' for o in trial.overrides)
    lead = f'On both engines, {change} {_REMOVES[trial.accounts_for]}:'
  lines = {
    name: f'{name} is {trial.reference[name]:.5g} on MuJoCo (it was '
    f'{trial.before[name]:.5g}), and {title} is off by {_span(interval)}.'
    for name, interval in trial.intervals.items()
  }
  blocks: list[Block] = []
  if trial.reason:
    blocks.append(words.sentence(trial.reason))
  elif traced in lines:
    blocks += [lines.pop(str(traced)), Verbose(list(lines.values()))]
  elif trial.accounts_for == result_lib.ALL:
    blocks.append('No episode is lost.')
  if not trial.toward_converged:
    blocks.append(
      'Do not use it: it moves the physics further from the converged solution.'
    )
  elif trial.step_cost is not None:
    cost = f'{trial.step_cost:.1f} times'
    if 1 / _SAME_TIME < trial.step_cost < _SAME_TIME:
      cost = 'about'
    blocks.append(f'A step of {title} then takes {cost} as long.')
    if trial.edit:
      blocks.append('It changes the robot, so the policy has to train again.')
    if trial.lines:
      blocks.append(document.Paste('To train with it:', trial.lines))
  return Section(lead, blocks)


def _pictures(found: Comparison, figures: Figures) -> Iterator[Block]:
  """Yields what only the page shows."""
  if pair := found.pair:
    labels = 'MuJoCo', found.result.backend
    yield document.Motion(
      'The pair of episodes that differ most',
      f'Episode {pair.episode} has the same start, parameters and noise on '
      f'both engines. Its {pair.metric} is {pair.values[0]:.5g} on MuJoCo and '
      f'{pair.values[1]:.5g} on {found.title}.',
      [
        document.Track(label, states.model(pair.mjm), states)
        for label, states in zip(labels, pair.tracks, strict=True)
      ],
    )
  yield document.Grid([
    charts.of(name, metric, found.samples[name], found.result.backend)
    for name, metric in figures.metrics.items()
    if metric.required or metric.shown
  ])  # fmt: skip


def _cases(found: Comparison) -> Iterator[Case]:
  """Yields a JUnit case for each metric, and for what no metric shows."""
  result, figures = found.result, found.figures
  for name, metric in figures.metrics.items() if figures else ():
    outcome = document.OUTCOMES[metric.verdict]
    if outcome == document.ERROR and not metric.required:
      outcome = document.SKIPPED
    yield Case(name, outcome, _sentence(name, metric, found.title))
  outcome = document.OUTCOMES[result.verdict]
  if result.reason:
    yield Case('conclusive', outcome, result.reason)
  elif figures and figures.lost:
    yield Case('finite', outcome, f'a NaN or a blow-up in {figures.lost}')
