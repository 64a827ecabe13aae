"""How long a user waits for a verdict, beside the floor and the recipe."""

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses

from benchmarks import measurements
from benchmarks import processes
from mujoco_parity.tasks import choosing

COLUMNS = (
  'check',
  'verdict',
  'printed after',
  'ended after',
  'memory',
  'floor',
  'recipe',
  'compiled',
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

  def command(self, name: str, source: str, *flags: str) -> Sequence[str]:
    """Times `check`. Its floor is a process that takes one plain step."""
    floor, ours = self._both(
      ('step', source, *flags), ('check', source, *flags)
    )
    verdict = ours.lines[0].partition(':')[0]
    words = ''.join(ours.lines[1:2]).replace(',', '').split()
    states = next(
      (
        int(words[at - 1])
        for at, w in enumerate(words)
        if w.startswith('state')
      ),
      choosing.DEFAULT_STATES,
    )
    memory = ours.memory - floor.memory
    recipe = '' if flags else self._recipe(source, states)
    return _row(
      name, verdict, ours.first, ours.end, memory, floor.end, recipe, ours
    )

  def live(self, name: str, source: str) -> Sequence[str]:
    """Times check_simulation. Its floor is 100 plain steps of the batch."""
    with self._runner() as runner:
      if self.cache == 'trained':
        runner.run('step', source)
      ours = (runner.warm if self.cache == 'warm' else runner.run)(
        'live', source
      )
    found = ours.figures()
    figures = (found[k] for k in ('verdict', 'first', 'end', 'memory', 'floor'))
    verdict, first, end, memory, floor = figures
    recipe = self._recipe(source, found['states'])
    return _row(name, verdict, first, end, memory, floor, recipe, ours)

  @contextlib.contextmanager
  def _runner(self) -> Iterator[processes.Runner]:
    if self.cache == 'warm':
      yield self.runner
    else:
      with self.runner.without_cache() as runner:
        yield runner

  def _both(
    self, floor: Sequence[str], ours: Sequence[str]
  ) -> tuple[processes.Run, processes.Run]:
    if self.cache == 'warm':
      return self.runner.warm(*floor), self.runner.warm(*ours)
    with self._runner() as runner:
      first = runner.run(*floor)
      if self.cache == 'trained':
        return first, runner.run(*ours)
    with self._runner() as runner:
      return first, runner.run(*ours)

  def recipe_a_state(self, source: str) -> float | None:
    """Returns the recipe's seconds a state, or None if it cannot run there."""
    if not self.recipe:
      return None
    try:
      run = self.runner.run(
        'recipe', source, f'--recipe={measurements.recipe()}'
      )
    except processes.FailedError:
      return None
    return run.figures()['a_state']

  def _recipe(self, source: str, states: int) -> str:
    if (seconds := self.recipe_a_state(source)) is None:
      return 'fails' if self.recipe else ''
    return f'{seconds * states:.1f} s'


def _row(
  name: str,
  verdict: str,
  first: float,
  end: float,
  memory: int,
  floor: float,
  recipe: str,
  run: processes.Run,
) -> Sequence[str]:
  modules, programs = run.compiled
  return (
    name,
    verdict,
    f'{first:.1f} s',
    f'{end:.1f} s',
    f'{memory / 2**30:+.2f} GiB',
    f'{floor:.1f} s',
    recipe,
    f'{modules} modules, {programs} programs',
  )
