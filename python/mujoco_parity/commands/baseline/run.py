"""Native float32 trajectories that must repeat bit for bit."""

import hashlib

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.baseline.result import Change
from mujoco_parity.commands.baseline.result import Parting
from mujoco_parity.commands.baseline.result import Verification
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import parameters
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import engine as native_backend
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.io import baseline
from mujoco_parity.levels import variants
from mujoco_parity.tasks import choosing

_RECORDED = {'qvel': 'dof', 'qpos': 'coordinate', 'act': 'activation'}


def _fingerprints(mjm: mujoco.MjModel) -> baseline.Fingerprints:
  core = evaluator.extension('f32')
  if core is None:
    raise errors.InputError(native.MISSING)
  build = {
    'engine source': f'MuJoCo {core.version}',
    'compiler': core.compiler,
    'source hash and flags': core.flags,
    'MuJoCo that compiled the model': mujoco.__version__,
  }
  model = {
    name: hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
    for name, value in parameters.of(mjm).items()
    if variants.is_physical(name) and np.size(value)
  }
  return baseline.Fingerprints(build, model)


def _run(mjm: mujoco.MjModel, plan: States, peak: Peak) -> batch.Batch:
  result = native_backend.Backend(mjm, backend.Options(peak)).rollout(plan)
  if result.overflow.any():
    raise errors.InconclusiveError('a buffer of the native build overflowed')
  return {
    k: result[k].astype(np.float32) for k in _RECORDED if k in result.after
  }


def record(path: files.PathLike, mjm: mujoco.MjModel, plan: States) -> None:
  """Writes the trajectory from plan's first state, under its controls."""
  found = choosing.peak(evaluator.installed(mjm), plan)
  peak = Peak(2 * found.contacts, 2 * found.rows)
  trajectory = _run(mjm, plan, peak)
  baseline.save(
    path, baseline.Baseline(plan, trajectory, peak, _fingerprints(mjm))
  )


def verify(path: files.PathLike, mjm: mujoco.MjModel) -> Verification:
  """Runs a baseline's own inputs again."""
  stored = baseline.load(path)
  old, new = stored.fingerprints, _fingerprints(mjm)
  build = tuple(
    Change(name, old.build.get(name), now)
    for name, now in new.build.items()
    if old.build.get(name) != now
  )
  model = tuple(
    name
    for name in sorted({*old.model, *new.model})
    if old.model.get(name) != new.model.get(name)
  )
  steps = len(stored.trajectory['qpos'])
  if _sizes(stored.plan) != _sizes(states_lib.initial(mjm)):
    return Verification(steps, build, model, resized=True)
  again = _run(mjm, stored.plan, stored.peak)
  parting = _parting(mjm, stored.trajectory, again)
  return Verification(steps, build, model, parting=parting)


def _sizes(states: States) -> dict[str, tuple[int, ...]]:
  return {name: part.shape[1:] for name, part in states.parts.items()}


def _parting(
  mjm: mujoco.MjModel, old: batch.Batch, new: batch.Batch
) -> Parting | None:
  firsts = [
    (int(at[0, 0]), int(at[0, 1]), name)
    for name in new
    if len(
      at := np.argwhere(new[name].view(np.int32) != old[name].view(np.int32))
    )
  ]
  if not firsts:
    return None
  step, index, name = min(firsts, key=lambda first: first[0])
  return Parting(
    step,
    name,
    elements.describe(mjm, _RECORDED[name], index).text,
    float(old[name][step, index]),
    float(new[name][step, index]),
    float(np.abs(new['qpos'][-1] - old['qpos'][-1]).max()),
  )
