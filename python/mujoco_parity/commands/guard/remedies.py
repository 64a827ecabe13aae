"""Finds the cheapest settings under which an incident does not blow up."""

from collections.abc import Iterator, Sequence
import dataclasses
import time

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.guard import needs as needs_lib
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.core import parameters
from mujoco_parity.core.change import Change
from mujoco_parity.engines import interface
from mujoco_parity.engines import watching
from mujoco_parity.explain import settings

_MOST_HALVINGS = 6  # of the timestep
_ARMATURES = (1e-4, 1e-3, 1e-2, 1e-1)
_ROUNDS, _TIMED_STEPS = 9, 4
_SOLVED = ('collision', 'constraints', 'solver')


@dataclasses.dataclass(frozen=True)
class Remedy:
  """A change that was seen to hold.

  Attributes:
    change: only settings.
    slowdown: the backend's time for a simulated second, over that before.
    held: on how many incidents of this kind it was tried, this one included.
    failed: the files of those that still blow up under it.
  """

  change: Change
  slowdown: float | None
  held: int
  failed: tuple[str, ...] = ()


def _array(name: str, values: np.ndarray) -> Change:
  """Returns the setting of a whole field, as briefly as it can be written."""
  values = np.atleast_1d(values)
  if not name.startswith('opt.') and (values == values[0]).all():
    values = values[:1]
  return Change({name: ','.join(f'{x:.9g}' for x in values.flat)})


def _nominal(
  mjm: mujoco.MjModel, needs: Sequence[needs_lib.Need]
) -> list[Change]:
  """Returns settings that undo a field's randomization, each and then all."""
  fields = dict.fromkeys(need.field for need in needs)
  each = [_array(name, parameters.get(mjm, name)) for name in fields]
  return each + [sum(each, Change())] if len(each) > 1 else each


def candidates(
  replay: replay_lib.Replay, stage: str, needs: Sequence[needs_lib.Need]
) -> Iterator[Change]:
  """Yields changes, from those that cost no speed to those that cost most."""
  mjm, is_solved = replay.mjm, stage in _SOLVED
  if not is_solved:
    yield Change.of('opt.integrator=implicitfast')
  yield from _nominal(mjm, needs)
  yield Change.of('flag.refsafe=enable')
  rows = [row for row in settings.TABLE if row.kind != settings.Kind.REMOVAL]
  wanted = {'solver', stage} if is_solved else set()
  yield from (row.change(mjm) for row in rows if wanted & set(row.stages))
  if stage in ('bias', 'integrator'):
    yield Change.of('opt.integrator=implicit')

  def shorter(halvings: int) -> Change:
    return Change.of(f'opt.timestep={mjm.opt.timestep / 2**halvings:.6g}')

  yield shorter(1)
  # free bodies have no rotor, so they go last
  is_free = mjm.jnt_type[mjm.dof_jntid] == int(mujoco.mjtJoint.mjJNT_FREE)
  for chosen in (~is_free, True):
    for least in _ARMATURES:
      if (mjm.dof_armature < least * chosen).any():
        yield _array(
          'dof_armature', np.maximum(mjm.dof_armature, least * chosen)
        )
  if is_solved:
    usual = np.zeros(2)
    mujoco.mj_defaultSolRefImp(usual, None)
    if (mjm.geom_solref != usual).any():
      yield _array('geom_solref', usual[None])
    yield Change.of('opt.solver=CG')
  for halvings in range(2, _MOST_HALVINGS + 1):
    yield shorter(halvings)


def holds(
  replay: replay_lib.Replay, sides: Sequence[replay_lib.Side], change: Change
) -> bool:
  """Whether the world stays sound on some engines, which are tried in turn."""
  for side in sides:
    for beyond in (replay_lib.SOON, replay_lib.LONG):
      if replay.blows_up(side, change, beyond):
        return False
    # one that is still gathering speed has only been put off
    states = replay.run(side, change, replay_lib.LONG).states
    speeds = (np.abs(states['qvel']) / replay.rule.limits).max(axis=1)
    earlier = speeds[: len(speeds) // 2].max()
    if speeds[len(speeds) // 2 :].max() > max(watching.CALM, 3 * earlier):
      return False
  return True


def find(
  replay: replay_lib.Replay,
  sides: Sequence[replay_lib.Side],
  changes: Iterator[Change],
  others: dict[str, replay_lib.Replay],
) -> Remedy | None:
  """Returns the first change that holds, if possible in all incidents.

  Args:
    replay: the incident.
    sides: the engines on which it must hold, the quickest first.
    changes: to try in turn.
    others: by file, further incidents that are of its kind.
  """
  best, seen = None, {Change()}
  with progress.task('looking for a remedy') as task:
    for change in changes:
      effective = [s for s in change.on(replay.mjm) if s.before != s.after]
      if change in seen or not effective:
        continue
      seen.add(change)
      task.text = f'trying {str(change)[:60]}'
      if not holds(replay, sides, change):
        continue
      failed = [
        p for p, each in others.items() if not holds(each, sides, change)
      ]
      if best is None or len(failed) < len(best.failed):
        best = Remedy(change, None, 1 + len(others), tuple(failed))
      if not failed:
        break
  if best is None or 'backend' not in sides:
    return best
  return dataclasses.replace(best, slowdown=slowdown(replay, best.change))


def slowdown(replay: replay_lib.Replay, change: Change) -> float | None:
  """Times the backend's first steps without and with a change, in turns."""
  if not any('.' in name for name in change.settings):
    return 1.0  # other numbers in the same arrays
  engines, starts, times = [], [], ([], [])  # type: ignore[var-annotated]
  try:
    for each in (Change(), change):
      start = replay.run('backend', change).states.take([0])
      starts.append(start.without_bad_warm_starts().repeat(replay_lib.WORLDS))
      engines.append(replay.backend(each).start(starts[-1]))
    for _ in range(_ROUNDS):
      for engine, start, taken in zip(engines, starts, times, strict=True):
        engine.write(start.parts)
        began = time.perf_counter()
        engine.follow(interface.Plan(start, _TIMED_STEPS))
        taken.append((time.perf_counter() - began) / engine.mjm.opt.timestep)
  except errors.InconclusiveError:
    return None
  return min(times[1]) / min(times[0])
