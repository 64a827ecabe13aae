"""Runs one task's episodes on MuJoCo, on its shadow and on a backend."""

from collections.abc import Callable, Iterable, Sequence
import contextlib
import dataclasses
import functools
import math
import operator
import threading
import time
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import episodes as episodes_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import Run
from mujoco_parity.core import threads
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.levels import variants
from mujoco_parity.levels.comparison import Comparison
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks.task import Physics

REFERENCE = 'MuJoCo'
FULL = Overflow.CONTACTS | Overflow.ROWS

_MOST_DOUBLINGS = 6
_LEAST_PEAK = Peak(8, 32)  # below this, twice the peak may be no more room
# of a function's largest result; a network on a GPU does not repeat exactly
_REPEATS_WITHIN = 1e-4
# of the time limit, after which the framework's own engine ends its episodes
_FIRST_RUN = 0.2


def on_cpu(mjm: mujoco.MjModel, **options: object) -> Physics:
  return lambda _, states: cpu.Engine(mjm, states, **options)  # type: ignore[arg-type]


def on_backend(comparison: Comparison) -> Physics:
  def start(_: mujoco.MjModel, states: States) -> interface.Engine:
    if states.worlds and states.worlds.edits and not comparison.backend.WORLDS:
      raise errors.InconclusiveError(
        f'{comparison.setup.backend} cannot run worlds whose models differ'
      )
    return comparison.backend.start(states)

  return start


class Bench:
  """All that the runs of one comparison share.

  Attributes:
    subject: the task and its policy.
    job: the models, and the options that `check` has too.
    name: of the backend.
    untouched: whether the backend is the framework's own engine, as it trains.
    fixed: the fields that the user has changed, which are then not randomized.
    steps: of an episode. The time limit may shorten the first run's.
    deadline: the time.monotonic() after which no cause is sought.
    shadow_kind: `native` or `emulated`, once the shadow has run.
  """

  def __init__(
    self,
    subject: episodes_lib.Subject,
    job: checking.Job,
    name: str,
    untouched: bool,
    began: float,
  ) -> None:
    self.subject, self.job, self.name = subject, job, name
    self.untouched = untouched
    self.fixed: set[str] = set()
    if subject.has_own_engine:
      self.fixed.update(Change.of(*job.request.override).settings)
      self.fixed.update(variants.changed(job.mjm, job.variant))
    self.steps = subject.options.steps or 1
    limit = subject.options.time_limit or math.inf
    self.deadline, self._first_run = began + limit, _FIRST_RUN * limit
    self.shadow_kind = ''
    self._shadow: Physics | None = None
    self._visited: States | None = None  # in the very first run
    self._grown: Comparison | None = None

  def play(self, run: Run, rounds: Iterable[int]) -> Episodes:
    """Returns the episodes of some rounds, on one engine."""
    run = dataclasses.replace(run, fixed={*self.fixed, *run.fixed})
    return self.join([episodes_lib.play(self.subject, n, run) for n in rounds])

  def join(self, rounds: Sequence[Episodes]) -> Episodes:
    return Episodes.join(rounds, self.subject.options.episodes)

  def round(self, number: int) -> tuple[Episodes, Episodes, Episodes, Episodes]:
    """Returns one round on MuJoCo, the backend, the shadow, and converged."""
    mjm, is_first = self.job.mjm, number == 0
    abandoned = threading.Event()

    def run(engine: str, physics: Physics | None, films: bool = False) -> Run:
      return Run(engine, physics, self.steps, films=films, abandoned=abandoned)

    @functools.cache
    def reference() -> Episodes:
      found = self.play(run(REFERENCE, on_cpu(mjm), is_first), [number])
      require_sound(found)
      if is_first:
        self._require_repeatable(found)
      return found

    def shadow() -> Episodes:
      return self._play_shadow(run('the shadow', self._shadow), number)

    def converged() -> Episodes | None:
      if not cpu.convergence(mjm):
        return None
      physics = on_cpu(cpu.converged(mjm))
      return self.play(run(f'{REFERENCE}, converged', physics), [number])

    own = run(self.name, None, is_first)
    if self.untouched:
      if is_first and self.subject.may_shorten:
        own = dataclasses.replace(own, most_seconds=self._first_run)
      backend = self.play(own, [number])
      self.steps = backend.steps
      self._visited = self._visited or backend.visited
    else:
      self._visited = self._visited or reference().visited
      backend = self.with_room(self.comparison, on_backend, own, [number])
    runs: list[Callable[[], Any]] = [reference, shadow, converged]
    found: Iterable[Any] = map(operator.call, runs)
    if self.subject.runs_side_by_side:
      # While one run is in Python, the others keep the cores busy with MuJoCo.
      found = threads.run(operator.call, runs, abandoned=abandoned)
    ours, rounded, best = found
    return ours, backend, rounded, best or ours

  @property
  def comparison(self) -> Comparison:
    """The backend as we run it, with the room that it has needed so far."""
    if self._grown is None:
      assert self._visited is not None
      visited = self._visited
      own_worlds = self.subject.has_own_engine
      setup = self.job.setup(
        self.name, States(visited.parts) if own_worlds else visited
      )
      options = dataclasses.replace(setup.options, peak=self._peak)
      self._grown = Comparison(dataclasses.replace(setup, options=options))
    return self._grown

  @functools.cached_property
  def _peak(self) -> Peak:
    assert self._visited is not None
    return choosing.peak(self.job.reference, self._visited)

  def with_room(
    self,
    comparison: Comparison,
    physics_of: Callable[[Comparison], Physics],
    run: Run,
    rounds: Sequence[int],
  ) -> Episodes:
    """Returns episodes on a backend, with more room if ours overflows.

    Args:
      comparison: has the backend.
      physics_of: makes the engine of the run from that.
      run: the rest of how to run.
      rounds: which ones.
    """
    is_own = comparison is self._grown
    options, grows = comparison.setup.options, 0
    if not options.nconmax:
      grows |= Overflow.CONTACTS
    if not options.njmax:
      grows |= Overflow.ROWS
    for doublings_left in reversed(range(_MOST_DOUBLINGS + 1)):
      ends_on = grows if doublings_left else 0
      found = self.play(
        dataclasses.replace(
          run, physics=physics_of(comparison), ends_on=ends_on
        ),
        rounds,
      )
      if not found.overflow & ends_on:
        break
      peak = Peak(*(2 * n for n in map(max, options.peak, _LEAST_PEAK)))
      options = dataclasses.replace(options, peak=peak)
      setup = dataclasses.replace(comparison.setup, options=options)
      comparison = Comparison(setup)
      if is_own:
        self._grown = comparison
    return found

  def _require_repeatable(self, first: Episodes) -> None:
    """Raises InputError if a function has not begun afresh in a second run."""
    if not self.subject.keeps_state:
      return
    steps = min(episodes_lib.FIRST_STEPS, self.steps)
    again = self.play(Run(REFERENCE, on_cpu(self.job.mjm), steps), [0])
    for step in range(steps):
      for title, results in again.first_results.items():
        earlier = first.first_results[title]
        if step >= min(len(results), len(earlier)):
          continue
        size = np.abs(earlier[step]).max()
        if np.abs(results[step] - earlier[step]).max() > _REPEATS_WITHIN * size:
          raise errors.InputError(
            f'{title} gave other results when the same episodes were run '
            'again; if it keeps a state, make it a class or give it a reset(), '
            'and seed its random numbers there or take them from worlds.rng'
          )

  def _play_shadow(self, run: Run, number: int) -> Episodes:
    """Runs the float32 build if it stands for the model, or emulates it."""
    mjm = self.job.mjm
    if number == 0 and not pipeline.sleeps(mjm):
      builds = shadows.Shadows(mjm, self._peak, self.job.request.shadow).native
      if builds and self._stands_for(builds):
        physics = on_cpu(mjm, build=builds.single)
        with contextlib.suppress(errors.InconclusiveError):
          found = self.play(dataclasses.replace(run, physics=physics), [0])
          if not found.overflow:
            self.shadow_kind, self._shadow = 'native', physics
            return found
    if self._shadow is None:
      self.shadow_kind = 'emulated'
      self._shadow = on_cpu(shadows.rounded(mjm), rounds=True)
    return self.play(dataclasses.replace(run, physics=self._shadow), [number])

  def _stands_for(self, builds: shadows.Builds) -> bool:
    """Whether the float64 build's step is nearer MuJoCo's than to float32's."""
    assert self._visited is not None
    runs = [
      cpu.Engine(self.job.mjm, self._visited, build)
      for build in (None, *builds)
    ]
    for run in runs:
      run.step()
    for name in ('qvel', *self.subject.arrays_read()):
      ours, single, double = (run.field(name) for run in runs)
      if ours is None or not ours.size:
        continue
      if single is None or double is None or double.shape != ours.shape:
        return False
      noise = np.abs(single - double).max()
      if not np.abs(double - ours).max() <= noise + EPSILON:
        return False
    return True

  def seconds_left(self) -> float:
    return self.deadline - time.monotonic()


def require_sound(reference: Episodes) -> None:
  """Raises InconclusiveError if MuJoCo's own episodes are no reference."""
  if reference.overflow:
    raise errors.InconclusiveError(
      'the reference runs out of memory under this policy; raise <size memory>'
    )
  if reference.scores.sound.mean() < 0.5:
    raise errors.InconclusiveError(lost_on_reference(reference))


def lost_on_reference(reference: Episodes) -> str:
  losses = reference.losses()
  return f'on CPU MuJoCo itself, there is a NaN or a blow-up in {losses}'
