"""What to run after a check that differs."""

from collections.abc import Iterator
import dataclasses
import shlex

from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.io import trace
from mujoco_parity.report import checks
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Paste
from mujoco_parity.report.document import Section
from mujoco_parity.tasks import loading

# the options that decide what is simulated, and those that decide the states
_PHYSICS = 'device override backend_model nconmax njmax'.split()
_SAMPLING = (
  'levels steps keyframe seed states ctrl tolerance shadow accept max_effect'
).split()
_ACCEPTED, _REDUCED = 'accepted.toml', 'reduced.xml'


def steps(
  request: checking.Request, in_shell: bool, result: results.Result
) -> Iterator[Block]:
  """Yields the commands, or the Python calls, that lead on from a result."""
  if result.verdict != results.DIFFERS or not result.stages:
    return
  found = checks.standing(result)
  calls = _Shell(request, result) if in_shell else _Python(result)
  pastes = []
  if not result.backend.startswith(trace.PREFIX):
    # if the user gave two models, their differences are the explanation
    unexplained = [
      f for f in found if not (f.cause or result.model_differences)
    ]
    if unexplained or any(f.cause and f.cause.overrides for f in found):
      lead = 'Search for the cheapest settings under which the two agree:'
      pastes.append(Paste(lead, [calls.align()]))
    if unexplained:
      lead = 'Shrink the unexplained difference to a small model and a report:'
      pastes.append(Paste(lead, [calls.reduce(unexplained[0].field)]))
    lead = 'Measure whether the difference matters to your policy:'
    pastes.append(Paste(lead, [calls.policy()]))
  lead = 'If you can live with it, draft a file that accepts it:'
  pastes.append(Paste(lead, [calls.accept()]))
  yield Section('What to do next', pastes)


@dataclasses.dataclass(frozen=True)
class _Shell:
  """Writes command lines that keep the user's flags."""

  request: checking.Request
  result: results.Result

  def _line(self, command: str, names: list[str], *more: str) -> str:
    flags = [f'--backend={self.result.backend}']
    usual = checking.Request()
    for name in names:
      value = getattr(self.request, name)
      if name == 'override':
        flags += [f'--override={each}' for each in value]
      elif isinstance(value, list | tuple):
        if list(value) != list(getattr(usual, name)):
          flags.append(f'--{name}={",".join(map(str, value))}')
      elif value != getattr(usual, name):
        flags.append(f'--{name}={value}')
    words = 'mujoco-parity', command, self.result.model, *flags, *more
    return shlex.join(words)

  def align(self) -> str:
    return self._line('align', [*_PHYSICS, *_SAMPLING, 'also'])

  def reduce(self, field: str) -> str:
    more = f'--finding={field}', f'--out={_REDUCED}'
    return self._line('reduce', _PHYSICS + _SAMPLING, *more)

  def policy(self) -> str:
    if loading.is_task(self.result.model):
      return self._line('policy', _PHYSICS, '--policy=CHECKPOINT')
    more = '--policy=FILE.py:NAME', '--metrics=FILE.py:NAME'
    return self._line('policy', _PHYSICS, *more)

  def accept(self) -> str:
    more = f'--write_accept={_ACCEPTED}'
    return self._line('check', [*_PHYSICS, *_SAMPLING, 'also'], more)


@dataclasses.dataclass(frozen=True)
class _Python:
  """Writes calls that go on from the report."""

  result: results.Result

  def align(self) -> str:
    return f'mujoco_parity.align(report, backend={self.result.backend!r})'

  def reduce(self, field: str) -> str:
    return (
      f'mujoco_parity.reduce(report, {_REDUCED!r}, '
      f'backend={self.result.backend!r}, finding={field!r})'
    )

  def policy(self) -> str:
    return 'mujoco_parity.compare_policy(env_or_model, policy, ...)'

  def accept(self) -> str:
    return f'report.save({_ACCEPTED!r})'
