"""How long a user waits for a verdict, beside the floor and the recipe."""

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
import re

from benchmarks import measurements
from benchmarks import processes

COLUMNS = (
  'check',
  'verdict',
  'printed after',
  'ended after',
  'floor',
  'recipe',
  'more memory',
  'more kernels',
  'JAX programs',
)
CACHES = ('warm', 'trained', 'none')


@dataclasses.dataclass(frozen=True)
class Bench:
  """Measures rows of the table.

  Attributes:
    runner: starts the processes.
    cache: what is compiled when a check starts: all that it needs, what one
      plain step has compiled, or nothing.
    recipe: whether to run the recipe too.
  """

  runner: processes.Runner
  cache: str
  recipe: bool

  def command(self, name: str, source: str) -> Sequence[str]:
    """Times `check`. Its floor is a process that takes one plain step."""
    if self.cache == 'warm':
      ours, floor = (self.runner.warm(p, source) for p in ('check', 'step'))
    else:
      with self.runner.without_cache() as first:
        floor = first.run('step', source)
        with self.runner.without_cache() as empty:
          runner = first if self.cache == 'trained' else empty
          ours = runner.run('check', source)
    # "In 200 states", or "in 27 of 224 states"
    states = re.search(r'([\d,]+) states?\b', ''.join(ours.lines[1:]))
    count = int(states[1].replace(',', '')) if states else 0
    more = {*ours.figures['kernels']} - {*floor.figures['kernels']}
    return (
      name,
      ours.lines[0].partition(':')[0],
      *map(_seconds, (ours.first, ours.end, floor.end)),
      self._recipe(source, count),
      _memory(ours.figures['memory'] - floor.figures['memory']),
      str(len(more)),
      str(ours.programs),
    )

  def first_verdict(self, name: str, *arguments: str) -> Sequence[str]:
    """Times `check` up to its verdict, and one plain step, with no cache."""
    with self.runner.without_cache() as runner:
      ours = runner.run('check', *arguments, whole=False)
    with self.runner.without_cache() as runner:
      floor = runner.run('step', *arguments)
    verdict = ours.lines[0].partition(':')[0]
    times = _seconds(ours.first), '', _seconds(floor.end)
    return name, verdict, *times, '', '', '', str(ours.programs)

  def live(self, name: str, source: str) -> Sequence[str]:
    """Times check_simulation. Its floor is 100 plain steps of the batch."""
    with self._runner() as runner:  # the environment compiles its own kernels
      ours = runner.run('live', source)
      if self.cache == 'warm' and ours.compiled and ours.figures['more']:
        ours = runner.run('live', source)
    found = ours.figures
    return (
      name,
      found['verdict'],
      *(_seconds(found[each]) for each in ('first', 'end', 'floor')),
      self._recipe(source, found['states']),
      _memory(found['memory'] - found['memory_before']),
      str(found['more']),
      str(ours.programs),
    )

  @contextlib.contextmanager
  def _runner(self) -> Iterator[processes.Runner]:
    if self.cache == 'warm':
      yield self.runner
    else:
      with self.runner.without_cache() as runner:
        yield runner

  def recipe_a_state(self, source: str) -> float | None:
    """Returns the recipe's seconds a state, or None if it is not run."""
    if not self.recipe:
      return None
    document = f'--recipe={measurements.recipe()}'
    with contextlib.suppress(processes.FailedError):
      return self.runner.run('recipe', source, document).figures['a_state']
    return None

  def _recipe(self, source: str, states: int) -> str:
    if (seconds := self.recipe_a_state(source)) is None:
      return 'fails' if self.recipe else ''
    return _seconds(seconds * states)


def _seconds(seconds: float) -> str:
  return f'{seconds:.1f} s'


def _memory(size: int) -> str:
  return f'{size / 2**30:.2f} GiB'
