"""A way in which a deployed program is not training, and the words for it."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
import dataclasses
from typing import NamedTuple

import numpy as np

from mujoco_parity.commands.diff import relations
from mujoco_parity.commands.diff.differences import numbers
from mujoco_parity.commands.diff.relations import Fit
from mujoco_parity.report import words

MODEL, OBSERVATION, ACTION, TIMING = STAGES = (
  'model',
  'observation',
  'action',
  'timing',
)
# the fields of the timing that belong to no entries
PERIOD, START = 'control_period', 'start_pose'

_DEGREES = 180 / np.pi


class Series(NamedTuple):
  """One entry on both sides, with a value for each call of the network."""

  label: str
  trained: np.ndarray
  deployed: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Mismatch:
  """One finding about a program.

  Attributes:
    stage: OBSERVATION, ACTION or TIMING.
    field: the observation's term, or else what kind of number differs.
    element: the term again, an actuator or a joint.
    text: says how it differs.
    relation: the one that fits, if any does.
    entries: in the observation, or in the action.
    series: those entries over time.
    lines: Python that mends it, where that is plain.
    values: what training has and what the program has, if one number says it.
    observed: the entries of the observation that mending replaces.
    driven: the actuators of the task whose controls mending replaces.
  """

  stage: str
  field: str
  element: str
  text: str
  relation: str | None = None
  entries: Sequence[int] = ()
  series: Sequence[Series] = ()
  lines: Sequence[str] = ()
  values: tuple[float, float] | None = None
  observed: Sequence[int] = ()
  driven: Sequence[int] = ()

  @property
  def size(self) -> float:
    """How far it is off, as a share of what training has."""
    if self.values:
      return abs(self.values[1] - self.values[0]) / (
        max(map(abs, self.values)) or 1
      )
    gaps = [each.deployed - each.trained for each in self.series]
    usual = [each.trained for each in self.series]
    gap, scale = (relations.rms(np.ravel(each)) for each in (gaps, usual))
    return float(gap / max(scale, gap, 1e-12))


def by_relation(fits: Mapping[int, Fit]) -> dict[str | None, dict[int, Fit]]:
  """Returns the entries of each relation; one entry may have several."""
  found: dict[str | None, dict[int, Fit]] = collections.defaultdict(dict)
  for entry, fit in fits.items():
    for relation in fit.relations or (None,):
      found[relation][entry] = fit
  return found


def spans(entries: Sequence[int]) -> str:
  """Returns indices as runs, such as "0-2, 7"."""
  runs = np.split(entries, np.flatnonzero(np.diff(entries) != 1) + 1)
  return ', '.join(f'{r[0]}-{r[-1]}' if len(r) > 1 else f'{r[0]}' for r in runs)


def _typical(values: Sequence[float]) -> str:
  """Returns one number if all are alike, and else the first few."""
  if np.allclose(values, values[0], 10 * relations.DIGITS, 0):
    return numbers(np.median(values), 4)
  return words.some([numbers(each, 4) for each in values], most=6)


def described(
  relation: str | None, fits: Mapping[int, Fit], label: Callable[[int], str]
) -> str:
  """Says how some entries differ; `label` names an entry."""
  all_fits = list(fits.values())
  if relation == relations.PERMUTED:
    moves = [
      f'{label(j)} gets what training has in {label(fit.source)}'
      for j, fit in fits.items()
      if fit.source is not None
    ]
    text = words.some(moves, '; ', 3) or 'another term has taken its place'
    sources = [fit.source for fit in all_fits]
    if len(fits) == 4 and sources == np.roll(list(fits), -1).tolist():
      return f'{text}. If it is a quaternion, that is xyzw for wxyz'
    return text
  if relation == relations.DELAY:
    lag = int(np.median([fit.lag for fit in all_fits]))
    steps = words.count(abs(lag), 'control step')
    return f'it is {steps} {"later" if lag > 0 else "earlier"} than in training'
  if relation == relations.SIGN:
    return 'it has the opposite sign'
  if relation == relations.SCALE:
    scales = [abs(fit.scale) for fit in all_fits]
    text = f"it is {_typical(scales)} times training's"
    for factor, unit in ((_DEGREES, 'degrees'), (1 / _DEGREES, 'radians')):
      if np.allclose(scales, factor, 0.01):
        return f'{text}: it is in {unit}, and training is not'
    return text
  if relation in (relations.OFFSET, relations.CONSTANT):
    offsets = _typical([fit.offset for fit in all_fits])
    if relation == relations.CONSTANT:
      return f"it stays at {offsets}, and training's does not"
    return f"it is training's plus {offsets}, as with another default pose"
  return all_fits[0].detail or 'no simple relation to training fits'


def undoing(array: str, fits: Mapping[int, Fit]) -> Iterator[str]:
  """Yields a line that turns a program's entries into training's, if any."""
  if any(fit.source is None or fit.lag or fit.detail for fit in fits.values()):
    return
  ordered = sorted(fits.items(), key=lambda item: item[1].source or 0)

  def index(entries: Sequence[int | None]) -> str:
    first = entries[0] or 0
    if list(entries) == list(range(first, first + len(entries))):
      return f'{array}[{first}:{first + len(entries)}]'
    return f'{array}[{list(entries)}]'

  def literal(values: Sequence[float]) -> str:
    texts = [numbers(each, 5) for each in values]
    if np.allclose(values, values[0], relations.DIGITS, 0):
      return texts[0]
    return f'[{", ".join(texts)}]'

  value = index([j for j, _ in ordered])
  offsets, scales = (
    [getattr(f, n) for _, f in ordered] for n in ('offset', 'scale')
  )
  if any(offsets):
    value = f'({value} - {literal(offsets)})'.replace('- -', '+ ')
  if set(scales) == {-1}:
    value = f'-{value}'
  elif set(scales) != {1}:
    value += f' / {literal(scales)}'
  yield f'{index([fit.source for _, fit in ordered])} = {value}'
