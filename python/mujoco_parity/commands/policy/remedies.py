"""Tries in closed loop what might remove a gap, and measures its cost."""

from collections.abc import Callable, Collection, Iterator, Sequence
import copy
import dataclasses
import functools
import time

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.policy import attribution
from mujoco_parity.commands.policy import bench as bench_lib
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy import result as result_lib
from mujoco_parity.commands.policy.episodes import Scores
from mujoco_parity.commands.policy.result import Trial
from mujoco_parity.core import elements
from mujoco_parity.core import layouts
from mujoco_parity.core import names
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.explain import features
from mujoco_parity.levels import variants
from mujoco_parity.levels.comparison import Comparison

VARIANT, UNCONVERGED, GEOM_TYPE = 'backend_model', 'unconverged', 'geom_type'

# Enough for Newton's solver on a robot, and few enough to train with.
_ENOUGH = {'iterations': 20, 'ls_iterations': 50}
_NEGLIGIBLE = 0.1  # of a gap
_MOST_SINGLE = 4  # parameters of a stage, to be tried one by one
_BOUNDS = ('geom_rbound', 'geom_aabb')  # follow from geom_size
_SAME_FRAMES = ('body_sameframe', 'geom_sameframe', 'site_sameframe')
_GEOM = mujoco.mjtGeom
# the shapes that engines collide alike, the least change to a robot first
_SIMPLE_SHAPES = (int(_GEOM.mjGEOM_CAPSULE), int(_GEOM.mjGEOM_SPHERE))
_SHAPE_FIELDS = ('geom_size', 'geom_pos', 'geom_quat', 'geom_dataid', *_BOUNDS)
_TIMED_ROUNDS, _TIMED_STEPS = 3, 3

# gives the scores of MuJoCo and of the backend under a trial
_Runner = Callable[[], tuple[Scores, Scores]]


def trials(
  gap: attribution.Gap,
  blamed: Sequence[str],
  findings: Sequence[results.Finding],
  pairs: Sequence[int],
) -> Iterator[Trial]:
  """Yields trials, the likeliest first, until one removes the gap.

  Args:
    gap: what is to be removed.
    blamed: the stages that have a share of it, the largest first.
    findings: those of single steps in these stages, with their causes.
    pairs: the codes of the pairs of geoms that have the share of collision.
  """
  for kind in (
    _of_variant(gap, blamed),
    _of_settings(gap, blamed, findings),
    _of_shapes(gap, pairs),
  ):
    for trial in kind:
      yield trial
      if trial.serves:
        return


def _of_variant(gap: attribution.Gap, blamed: Sequence[str]) -> Iterator[Trial]:
  """Gives MuJoCo the backend model's parameters, a stage at a time."""
  job = gap.bench.job

  def trial(kept: Sequence[str]) -> Trial:
    def run() -> tuple[Scores, Scores]:
      mjm = _with_only(kept, job.mjm, job.variant)
      title = f"MuJoCo with the backend model's {kept[0]}"
      return gap.on_cpu(mjm, title).scores, gap.backend

    return _judged(gap, Trial(VARIANT, parameters=tuple(kept)), run)

  changed = variants.chosen_by_stage(job.mjm, job.variant)
  order = [*blamed, *changed]
  for stage in sorted(changed, key=order.index):
    found = trial(listed := changed[stage])
    if found.serves and 1 < len(listed) <= _MOST_SINGLE:
      singles = (trial([name]) for name in listed)
      found = next((each for each in singles if each.serves), found)
    yield found
  if len(changed) > 1:
    yield trial([name for listed in changed.values() for name in listed])


def _with_only(
  kept: Collection[str], mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> mujoco.MjModel:
  """Returns the variant with all but some of its changes taken back."""
  changed = variants.chosen_by_stage(mjm, variant).values()
  others = {name for listed in changed for name in listed} - {*kept}
  if not others:
    return variant
  if 'geom_size' in others:
    others.update(_BOUNDS)
  mixed = copy.copy(variant)
  for name in others:
    usual = parameters.get(mjm, name)
    if np.shape(usual) != np.shape(parameters.get(mixed, name)):
      raise errors.InconclusiveError(f'the models differ in the size of {name}')
    parameters.put(mixed, name, usual)
  # the compiler's shortcuts may hold for neither model's mixture
  mixed.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
  for name in _SAME_FRAMES:
    getattr(mixed, name)[getattr(mixed, name) != getattr(mjm, name)] = 0
  try:
    mujoco.mj_setConst(mixed, mujoco.MjData(mixed))
  except mujoco.FatalError as error:
    raise errors.InconclusiveError(errors.one_line(error)) from error
  return mixed


def _of_settings(
  gap: attribution.Gap,
  blamed: Sequence[str],
  findings: Sequence[results.Finding],
) -> Iterator[Trial]:
  """Tries more iterations, each cause's settings, and then all of them."""
  changes: dict[Change, str] = {}
  opt = gap.bench.job.mjm.opt
  more = [f'opt.{k}={v}' for k, v in _ENOUGH.items() if getattr(opt, k) < v]
  if 'solver' in blamed and more:
    changes[Change.of(*more)] = UNCONVERGED
  for cause in (finding.cause for finding in findings):
    if cause and cause.overrides:
      changes.setdefault(Change.of(*cause.overrides), cause.id)
  if len(changes) > 1:
    causes = ' and '.join(dict.fromkeys(changes.values()))
    changes.setdefault(sum(changes, Change()), causes)
  for change, cause_id in changes.items():
    # another timestep would also change how long the policy's actions last
    if 'opt.timestep' not in change.settings:
      trial = Trial(cause_id, change.overrides)
      yield _under(gap, trial, change, *change.settings)


def _of_shapes(gap: attribution.Gap, pairs: Sequence[int]) -> Iterator[Trial]:
  """Replaces the moving geoms of some pairs by simpler shapes."""
  mjm = gap.bench.job.mjm
  geoms = np.unique(elements.pair_of(mjm, np.array(pairs, int)))
  geoms = geoms[geoms < mjm.ngeom]
  geoms = geoms[mjm.body_weldid[mjm.geom_bodyid[geoms]] != 0]
  for number, shape in enumerate(_SIMPLE_SHAPES):
    simple = np.isin(mjm.geom_type[geoms], _SIMPLE_SHAPES[number:])
    if chosen := geoms[~simple].tolist():
      listed = ', '.join(names.name(mjm, 'geom', geom) for geom in chosen)
      text = f'a {features.shape(shape)} in place of {listed}'
      edit = functools.partial(_inscribe, chosen, shape)
      change = Change.editing(text, edit, fields=_SHAPE_FIELDS)
      trial = _under(gap, Trial(GEOM_TYPE, edit=text), change, *_SHAPE_FIELDS)
      lines = _geom_lines(change.model(mjm), chosen)
      yield dataclasses.replace(trial, lines=tuple(lines))


def _inscribe(geoms: Sequence[int], shape: int, mjm: mujoco.MjModel) -> None:
  """Makes each geom the largest capsule or sphere within its bounding box."""
  for geom in geoms:
    center, half = mjm.geom_aabb[geom].reshape(2, 3).copy()
    axes = layouts.matrices(mjm.geom_quat[geom][None]).reshape(3, 3)
    mjm.geom_pos[geom] += axes @ center
    radius, length = half.min(), 0.0
    if shape == _GEOM.mjGEOM_CAPSULE:
      length = max(half.max() - radius, 0.01 * radius)
      mujoco.mju_quatZ2Vec(mjm.geom_quat[geom], axes[:, half.argmax()].copy())
    mjm.geom_type[geom], mjm.geom_size[geom] = shape, (radius, length, 0)
    mjm.geom_aabb[geom] = 0, 0, 0, radius, radius, radius + length
    mjm.geom_rbound[geom] = radius + length
    mjm.geom_dataid[geom], mjm.geom_sameframe[geom] = -1, 0
  # an explicit pair lists the geom of the lower type first
  swapped = mjm.geom_type[mjm.pair_geom1] > mjm.geom_type[mjm.pair_geom2]
  first, second = mjm.pair_geom1[swapped], mjm.pair_geom2[swapped]
  mjm.pair_geom1[swapped], mjm.pair_geom2[swapped] = second, first


def _geom_lines(mjm: mujoco.MjModel, geoms: Sequence[int]) -> Iterator[str]:
  """Yields the attributes that each changed geom has in MJCF."""
  for geom in geoms:
    size = mjm.geom_size[geom]
    numbers = {
      'size': size[size > 0],
      'pos': mjm.geom_pos[geom],
      'quat': mjm.geom_quat[geom],
    }
    listed = ' '.join(
      f'{key}="{" ".join(f"{value + 0:.4g}" for value in values.round(6))}"'
      for key, values in numbers.items()
    )
    name, shape = names.name(mjm, 'geom', geom), mjm.geom_type[geom]
    yield f'<geom name="{name}" type="{features.shape(shape)}" {listed}/>'


def _under(
  gap: attribution.Gap, trial: Trial, change: Change, *fixed: str
) -> Trial:
  """Runs both engines under a change."""
  bench = gap.bench
  changed = functools.cache(lambda: bench.comparison.under(change))

  def run() -> tuple[Scores, Scores]:
    ours = gap.on_cpu(changed().setup.mjm, f'MuJoCo with {change}', *fixed)
    title = f'{bench.name} with {change}'
    theirs = gap.with_backend(changed(), bench_lib.on_backend, title, *fixed)
    if gap.metric is None and (losses := theirs.losses()):
      raise errors.InconclusiveError(
        f'the backend has a NaN or a blow-up in {losses}'
      )
    return ours.scores, theirs.scores

  trial = _judged(gap, trial, run)
  if trial.accounts_for == result_lib.NONE:
    return trial
  return dataclasses.replace(
    trial,
    step_cost=_step_cost(gap, changed(), change),
    lines=bench.subject.paste(change, bench.job.mjm),
  )


def _judged(gap: attribution.Gap, trial: Trial, run: _Runner) -> Trial:
  """Returns a trial with how much of the gap it accounts for."""
  try:
    reference, backend = run()
  except errors.InconclusiveError as error:
    return dataclasses.replace(trial, reason=str(error))
  rules = gap.rules
  if gap.metric is None:  # the backend had only lost some episodes
    if backend is gap.backend:  # and MuJoCo, given its parameters, loses none
      return trial
    return dataclasses.replace(trial, accounts_for=result_lib.ALL)

  def is_closed(name: str) -> bool:
    was = rules.difference(name, gap.reference, gap.backend)
    small = max(map(abs, left[name].interval)) < _NEGLIGIBLE * abs(was.mean)
    return small or rules.verdict(name, left[name]) != results.DIFFERS

  left = {n: rules.difference(n, reference, backend) for n in gap.differing}
  accounts_for = result_lib.NONE
  if _shrinks(gap, reference, backend):
    closed = all(map(is_closed, left))
    accounts_for = result_lib.ALL if closed else result_lib.PART
  return dataclasses.replace(
    trial,
    accounts_for=accounts_for,
    intervals={name: each.interval for name, each in left.items()},
    reference={name: _mean(reference, name) for name in left},
    before={name: _mean(gap.reference, name) for name in left},
    toward_converged=not (trial.overrides and _moves_away(gap, reference)),
  )


def _mean(scores: Scores, name: str) -> float:
  return float(scores.values[name][scores.sound].mean())


def _narrowing(
  gap: attribution.Gap,
  before: tuple[Scores, Scores],
  after: tuple[Scores, Scores],
) -> tuple[float, float]:
  """Returns the interval of how much nearer two runs are than two others."""
  sound = np.all([each.sound for each in (*before, *after)], axis=0)
  if sound.sum() < intervals.FEWEST_EPISODES:
    return -np.inf, np.inf
  name = str(gap.metric)
  was, now = (
    (second.values[name] - first.values[name])[sound]
    for first, second in (before, after)
  )
  # this is one question, so it needs no share of the metrics' confidence
  tail = (1 - gap.bench.subject.options.confidence) / 2
  change = was * np.sign(was.mean()) - now * np.sign(now.mean())
  return intervals.ratio_interval(change, np.ones(len(change)), tail)


def _shrinks(gap: attribution.Gap, reference: Scores, backend: Scores) -> bool:
  """Whether the gap is shown to be smaller, by more than a negligible part."""
  before = gap.reference, gap.backend
  size = abs(gap.rules.difference(str(gap.metric), *before).mean)
  return _narrowing(gap, before, (reference, backend))[0] > _NEGLIGIBLE * size


def _moves_away(gap: attribution.Gap, reference: Scores) -> bool:
  """Whether MuJoCo is shown to end further from converged than both were."""
  name = str(gap.metric)
  further = max(
    (gap.reference, gap.backend),
    key=lambda each: abs(gap.rules.difference(name, gap.converged, each).mean),
  )
  before, after = (gap.converged, further), (gap.converged, reference)
  return _narrowing(gap, before, after)[1] < -gap.rules.default_margin(name)


def _step_cost(
  gap: attribution.Gap, changed: Comparison, change: Change
) -> float | None:
  """Returns the backend's time for a step under a change, over that without."""
  # In a batch the slowest world sets the pace, so the worlds have to differ.
  size = gap.bench.subject.round_size
  states = gap.states.take(np.arange(size) * len(gap.states) // size)
  fastest = [np.inf, np.inf]
  with progress.task(f'timing a step with {change}'):
    engines = [
      gap.bench.comparison.backend.start(states),
      changed.backend.start(change.states(states)),
    ]
    for _ in range(1 + _TIMED_ROUNDS):  # the first may compile
      for index, engine in enumerate(engines):
        engine.write(states.parts)
        began = time.perf_counter()
        engine.step(_TIMED_STEPS)
        fastest[index] = min(fastest[index], time.perf_counter() - began)
  return fastest[1] / fastest[0]
