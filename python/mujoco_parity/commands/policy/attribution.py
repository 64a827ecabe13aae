"""Finds the stage, and the pair of geoms, that a gap comes from.

The episodes run again on hybrids: MuJoCo with its first stages taken from the
backend. A stage's share is how much more of the gap appears when the hybrid
takes that stage too. `check` only saves work here, by telling which stages
agree to within rounding, and single steps by telling which to try first.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
import functools
import math

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import diagnosis
from mujoco_parity.commands.policy import bench as bench_lib
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy import metrics as metrics_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import Run
from mujoco_parity.commands.policy.episodes import Scores
from mujoco_parity.commands.policy.result import Interval
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import PairShare
from mujoco_parity.commands.policy.result import Share
from mujoco_parity.core import elements
from mujoco_parity.core import layouts
from mujoco_parity.core import results
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import hybrid
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import alignment
from mujoco_parity.levels.comparison import Comparison
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks.task import Physics

COLLISION, INTEGRATOR = 'collision', 'integrator'
STAGES = (*hybrid.STAGES, INTEGRATOR)

_JUDGED_STATES = 128  # of each engine's episodes
# Shorter episodes serve if their gap is so many times its interval's half
# width, and within this factor of the whole episodes' gap.
_CLEAR, _ALIKE = 2, 2
_FASTER = 10  # than on MuJoCo, at which a state is no longer judged
_MUCH, _LITTLE = 0.25, 0.05  # of a gap
_MOST_SCREENED = 32  # pairs of geoms
_OF_EFFECT = 0.9  # that the suspected pairs have in single steps, together
_MOST_ALONE = 2  # suspected pairs that are also run one by one


class Source:
  """Gives a hybrid the backend's forward pass, from one batch that it keeps."""

  def __init__(self, comparison: Comparison) -> None:
    self._comparison = comparison
    self._engine: interface.Engine | None = None
    self._states: States | None = None
    self._records = True  # whether the engine can

  def __call__(self, states: States) -> Record:
    comparison = self._comparison
    record = self._of_engine(states) if self._records else None
    if record is None:
      self._records = False
      record = comparison.backend.evaluate(states, False)
    arrays = dict(record.arrays)
    if 'M' in arrays:
      variant = comparison.setup.variant
      arrays['M'] = layouts.convert_mass(arrays['M'], variant, comparison.mjm)
    return alignment.complete(comparison.mjm, record.replace(arrays=arrays))

  def _of_engine(self, states: States) -> Record | None:
    mjm = self._comparison.setup.variant
    if self._engine is None or self._states is None:
      self._engine = bench_lib.on_backend(self._comparison)(mjm, states)
    elif states.worlds is not self._states.worlds:
      self._engine.set_worlds(states.worlds)
    self._states = states
    self._engine.write(states.parts)
    # a step is compiled and captured already, where a forward pass may not be
    if pipeline.step_keeps_forward(mjm):
      self._engine.step()
    else:
      self._engine.forward()
    record = self._engine.record(states)
    return record and record.replace(overflow=self._engine.mishaps().overflow)


class Gap:
  """The episodes of two engines that do not agree, and what runs them again.

  Attributes:
    differing: the metrics that differ.
    metric: the one whose gap is shared out. None if episodes were only lost.
    steps: of the episodes that are run again.
    reference: MuJoCo's scores after so many steps.
    backend: likewise.
    converged: likewise.
    states: some from both engines' episodes.
  """

  def __init__(
    self,
    bench: bench_lib.Bench,
    rounds: int,
    episodes: Sequence[Episodes],
    rules: metrics_lib.Rules,
    metrics: Mapping[str, Metric],
  ) -> None:
    """Takes the episodes of MuJoCo, the backend, the shadow, and converged."""
    reference, backend, _, converged = episodes
    self.bench, self.rules, self._rounds = bench, rules, range(rounds)
    self.differing = [
      name for name, each in metrics.items() if each.verdict == results.DIFFERS
    ]
    self.metric, self.steps = None, backend.steps
    if self.differing:
      self.metric = self._clearest(reference, backend, metrics)
      self.steps = self._shortest(self.metric, reference, backend)
    self.reference, self.backend, self.converged = (
      each.after[self.steps] for each in (reference, backend, converged)
    )
    groups = [backend.visited.spaced(_JUDGED_STATES), backend.before_loss]
    if reference.sampled_round == backend.sampled_round:
      groups.append(reference.visited.spaced(_JUDGED_STATES))
    states = States.join(groups)
    # a world that is well on its way to blowing up differs in every stage
    fastest = _FASTER * np.abs(reference.visited['qvel']).max() + 1
    sane = (np.abs(states['qvel']) < fastest).all(axis=1)
    self.states = states.take(states.finite() & sane)

  def _clearest(
    self, reference: Episodes, backend: Episodes, metrics: Mapping[str, Metric]
  ) -> str:
    """Returns the metric with the largest gap, unless that is unclear."""
    clarity = {
      name: self.rules.difference(
        name, reference.scores, backend.scores
      ).clarity
      for name in self.differing
    }
    largest, best = metrics_lib.largest_gap(metrics), max(clarity.values())
    if clarity[largest] >= min(_CLEAR, best):
      return largest
    return max(clarity, key=clarity.__getitem__)

  def _shortest(self, name: str, reference: Episodes, backend: Episodes) -> int:
    """Returns the fewest steps in which the same gap is clear already."""

    def measured(steps: int) -> tuple[float, float]:
      ours, theirs = reference.after[steps], backend.after[steps]
      gap = self.rules.difference(name, ours, theirs)
      size = np.abs(ours.values[name][ours.sound]).mean()
      return gap.clarity, gap.mean / size if size else 0.0

    clarity, whole = measured(backend.steps)
    for steps in sorted(backend.after):
      own_clarity, part = measured(steps)
      alike = whole and 1 / _ALIKE <= part / whole <= _ALIKE
      if alike and own_clarity >= min(_CLEAR, clarity):
        return steps
    return backend.steps

  def judged(self) -> results.Result:
    """Returns what `check` makes of single steps from the visited states."""
    bench, sample = self.bench, choosing.Sample(self.states, 1)
    return diagnosis.run(
      bench.comparison, sample, (1, 2), bench.subject.label, None, False
    )

  def on_cpu(self, mjm: mujoco.MjModel, title: str, *fixed: str) -> Episodes:
    """Runs the episodes again on MuJoCo, with another model."""
    physics = bench_lib.on_cpu(mjm)
    run = Run(title, physics, self.steps, fixed, deadline=self.bench.deadline)
    found = self.bench.play(run, self._rounds)
    bench_lib.require_sound(found)
    return found

  def with_backend(
    self,
    comparison: Comparison,
    physics_of: Callable[[Comparison], Physics],
    title: str,
    *fixed: str,
  ) -> Episodes:
    """Runs the episodes again on an engine that needs the backend."""
    run = Run(title, None, self.steps, fixed, deadline=self.bench.deadline)
    found = self.bench.with_room(comparison, physics_of, run, self._rounds)
    if found.overflow & bench_lib.FULL:
      raise errors.InconclusiveError(f'a buffer overflowed on {title}')
    return found

  def share(
    self, before: Scores, after: Scores, among: int
  ) -> tuple[float, Interval]:
    """Returns the share of the gap between two runs, and its interval.

    Args:
      before: the run without something of the backend's.
      after: the run with it.
      among: how many such intervals are to hold together.
    """
    runs = before, after, self.reference, self.backend
    sound = np.all([each.sound for each in runs], axis=0)
    if sound.sum() < intervals.FEWEST_EPISODES:
      raise errors.InconclusiveError('too many episodes blew up on a hybrid')
    first, second, ours, theirs = (
      each.values[str(self.metric)][sound] for each in runs
    )
    part, whole = second - first, theirs - ours
    tail = (1 - self.bench.subject.options.confidence) / (2 * among)
    interval = intervals.ratio_interval(part, whole, tail)
    return float(part.mean() / whole.mean()), interval


class Attribution:
  """Shares a gap out. What it has found stays if the time runs out.

  Attributes:
    stages: the shares so far, the largest first.
    pairs: likewise.
    suspects: the codes of the pairs of geoms in `pairs`.
    notes: what the reader should know.
  """

  def __init__(self, gap: Gap) -> None:
    self._gap = gap
    self._runs: dict[str, Scores] = {}
    self.stages: list[Share] = []
    self.pairs: list[PairShare] = []
    self.suspects: list[int] = []
    self.notes: list[str] = []

  @property
  def blamed(self) -> list[str]:
    """The stages that are shown to have a share, and at least the largest."""
    shown = [each.stage for each in self.stages if each.interval[0] > _LITTLE]
    return shown or [each.stage for each in self.stages[:1]]

  def among_stages(self, findings: Sequence[results.Finding]) -> None:
    """Finds each stage's share; first of those in which single steps differ."""
    gap = self._gap
    failing = [s for s in STAGES if any(f.stage == s for f in findings)]
    if failing:
      self._split(gap.reference, gap.backend, failing, len(failing))
    last = self._runs.get(failing[-1]) if failing else gap.reference
    if last is None or gap.share(last, gap.backend, 1)[1][0] < _MUCH:
      return
    # Much is left. It may be a bias too small for a single step to show.
    if gap.share(self._hybrid(INTEGRATOR), gap.backend, 1)[1][0] < _MUCH:
      self.stages = []
      self._split(gap.reference, gap.backend, STAGES, len(STAGES))
    else:
      self.notes.append(
        'much of the gap is gone when we run the same backend under the '
        "environment, so it comes from the task's own capacities or options"
      )

  def _split(
    self, before: Scores, after: Scores, stages: Sequence[str], among: int
  ) -> None:
    """Shares out what lies between two runs, which differ in some stages.

    The stage that moves single steps most goes first. The stages on either side
    of it are told apart only if they have much of the gap together.

    Args:
      before: the run without any of these stages from the backend.
      after: the run with all of them.
      stages: in the order of a step.
      among: how many intervals are to hold together.
    """
    effects = [self._effects[stage] for stage in stages]
    index = int(np.argmax(effects))
    stage, earlier, later = stages[index], stages[:index], stages[index + 1 :]
    with_it, without = self._hybrid(stage), before
    if earlier:
      if sum(effects[:index]) < _LITTLE * effects[index]:
        self._note(stage, before, with_it, among)  # in case the time runs out
      without = self._hybrid(earlier[-1])
    self._note(stage, without, with_it, among)
    for first, last, rest in (
      (before, without, earlier),
      (with_it, after, later),
    ):
      share, (least, _) = self._gap.share(first, last, among)
      if rest and (share > _MUCH or least > _LITTLE):
        self._split(first, last, rest, among)
      elif len(rest) == 1:
        self._note(rest[0], first, last, among)

  def _note(
    self, stage: str, before: Scores, after: Scores, among: int
  ) -> None:
    found = [each for each in self.stages if each.stage != stage]
    found.append(Share(stage, *self._gap.share(before, after, among)))
    self.stages = sorted(found, key=lambda each: -each.share)

  @functools.cached_property
  def _record(self) -> Record:
    """The backend's single steps from the visited states."""
    comparison = self._gap.bench.comparison
    record = comparison.evaluate(self._gap.states, True)
    return alignment.complete(comparison.mjm, record)

  def _next_qvel(
    self, record: Record, stage: str, pairs: Sequence[int] | None = None
  ) -> np.ndarray:
    mjm, states = self._gap.bench.comparison.mjm, self._gap.states
    engine = hybrid.Engine(
      mjm, states, lambda _: record, self._depth, stage, pairs
    )
    engine.step()
    return engine.read('qvel')['qvel']

  @functools.cached_property
  def _effects(self) -> dict[str, float]:
    """How far each stage moves the next qvel, over all the visited states."""
    record = self._record
    steps = [self._next_qvel(Record(record.states, {}), STAGES[0])]
    steps += [self._next_qvel(record, stage) for stage in hybrid.STAGES]
    steps.append(record.arrays.get('step.qvel', steps[-1]))
    moved = np.linalg.norm(np.diff(steps, axis=0), axis=2)
    return dict(zip(STAGES, np.nansum(moved, axis=1).tolist(), strict=True))

  @functools.cached_property
  def _depth(self) -> hybrid.staged.Depth:
    return hybrid.depth(self._gap.bench.comparison.mjm, self._gap.states)

  def _physics(
    self, stage: str, pairs: Sequence[int] | None, comparison: Comparison
  ) -> Physics:
    return lambda _, states: hybrid.Engine(
      comparison.mjm, states, Source(comparison), self._depth, stage, pairs
    )

  def _hybrid(self, stage: str) -> Scores:
    """Returns the scores with every stage up to one from the backend."""
    gap, bench = self._gap, self._gap.bench
    if stage == INTEGRATOR and not bench.untouched:
      self._runs[stage] = gap.backend
    if stage not in self._runs:
      physics_of: Callable[[Comparison], Physics] = bench_lib.on_backend
      if stage != INTEGRATOR:
        physics_of = functools.partial(self._physics, stage, None)
      title = f'MuJoCo with the {stage} stage of {bench.name}'
      found = gap.with_backend(bench.comparison, physics_of, title)
      self._runs[stage] = found.scores
    return self._runs[stage]

  def among_pairs(self) -> None:
    """Finds the pairs of geoms that have the share of collision."""
    if COLLISION not in self.blamed:
      return
    effects = dict(self._single_step_effects())
    ranked = sorted(effects, key=lambda code: -effects[code])
    ranked = [code for code in ranked if effects[code] > 0]
    sums = np.cumsum([effects[code] for code in ranked])
    count = (
      int(np.searchsorted(sums, _OF_EFFECT * sums[-1])) + 1 if ranked else 0
    )
    self.suspects = ranked[:count]
    groups = [self.suspects] if self.suspects else []
    # under a time limit, the cause and the remedy are worth more
    if 1 < count <= _MOST_ALONE and self._gap.bench.deadline == math.inf:
      groups += [[code] for code in self.suspects]
    earlier = [s for s in STAGES[: STAGES.index(COLLISION)] if s in self._runs]
    before = self._runs[earlier[-1]] if earlier else self._gap.reference
    for group in groups:
      names = tuple(map(self._name, group))
      after = self._runs[COLLISION]
      if len(group) < len(effects):  # or else no other pair has a contact
        after = self._gap.with_backend(
          self._gap.bench.comparison,
          functools.partial(self._physics, COLLISION, group),
          f"MuJoCo with the backend's contacts of {names[0]}",
        ).scores
      share = self._gap.share(before, after, len(groups))
      self.pairs.append(PairShare(names, *share))

  def _single_step_effects(self) -> Iterator[tuple[int, float]]:
    """Yields how far each pair's contacts move the next qvel, in all."""
    comparison, states = self._gap.bench.comparison, self._gap.states
    mjm, record = comparison.mjm, self._record
    if record.contacts is None:
      return
    ours = pipeline.constraints(comparison.reference, states, 'contact')
    seen = np.concatenate([
      hybrid.pair_codes(mjm, table).ravel()
      for table in (ours['contact'], record.contacts)
    ])  # fmt: skip
    codes, counts = np.unique(seen[seen >= 0], return_counts=True)
    usual = self._next_qvel(record, COLLISION, [])
    for code in codes[np.argsort(-counts)][:_MOST_SCREENED].tolist():
      moved = self._next_qvel(record, COLLISION, [code]) - usual
      yield code, float(np.nansum(np.linalg.norm(moved, axis=1)))

  def _name(self, code: int) -> str:
    mjm = self._gap.bench.comparison.mjm
    return elements.describe(mjm, 'pair', code).text.removeprefix('geoms ')
