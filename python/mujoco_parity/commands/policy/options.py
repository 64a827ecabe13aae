"""The options that `policy` has besides those of `check`."""

from collections.abc import Collection, Mapping, Sequence
import dataclasses
import math
import numbers
from typing import Any, NamedTuple

from mujoco_parity import errors

EVERY_METRIC = '*'

_MOST = {'episodes': 100_000, 'steps': 1_000_000, 'decimation': 10_000}


class Margin(NamedTuple):
  """A difference that does not matter to the user."""

  size: float
  relative: bool  # whether it is a share of the reference's mean


@dataclasses.dataclass(frozen=True)
class Options:
  """`compare_policy` documents them. None leaves the choice to the task."""

  episodes: int | None = None
  steps: int | None = None
  decimation: int | None = None
  noise: float | None = None
  confidence: float = 0.95
  margins: Mapping[str, Margin] = dataclasses.field(default_factory=dict)
  summed: Sequence[str] = ()
  explain: bool = True
  time_limit: float | None = None

  def __post_init__(self) -> None:
    for name, most in _MOST.items():
      if (value := getattr(self, name)) is None:
        continue
      if not (isinstance(value, numbers.Integral) and 1 <= int(value) <= most):
        raise errors.InputError(
          f'{name} must be a whole number from 1 to {most}, not {value!r}'
        )
      object.__setattr__(self, name, int(value))
    if self.noise is not None and not 0 <= _number(self.noise) < math.inf:
      raise errors.InputError(
        f'noise must be a finite number, 0 or more, not {self.noise!r}'
      )
    if not 0.5 <= _number(self.confidence) <= 1 - 1e-6:
      raise errors.InputError(
        f'confidence must be from 0.5 to 0.999999, not {self.confidence!r}'
      )
    if self.time_limit is not None and not _number(self.time_limit) > 0:
      raise errors.InputError(
        f'time_limit must be more than 0 seconds, not {self.time_limit!r}'
      )

  def margin(self, metric: str) -> Margin | None:
    return self.margins.get(metric, self.margins.get(EVERY_METRIC))

  def require_metrics(self, names: Collection[str]) -> None:
    """Raises InputError if a margin is for none of these metrics."""
    for name in self.margins.keys() - {EVERY_METRIC, *names}:
      raise errors.unknown('metric in margin', name, names)


def _number(value: Any) -> float:
  return float(value) if isinstance(value, numbers.Real) else math.nan


def margins(given: Any) -> dict[str, Margin]:
  """Reads one margin for all metrics, or a mapping with some of their names."""
  if given is None:
    return {}
  named = given if isinstance(given, Mapping) else {EVERY_METRIC: given}
  return {name: _margin(value) for name, value in named.items()}


def _margin(value: Any) -> Margin:
  text = str(value).strip()
  relative = text.endswith('%')
  try:
    size = float(text.removesuffix('%'))
  except ValueError:
    size = math.nan
  if not 0 < size < math.inf:
    raise errors.InputError(
      f'a margin is a positive number, or a share such as 5%, not {value!r}'
    )
  return Margin(size / 100 if relative else size, relative)
