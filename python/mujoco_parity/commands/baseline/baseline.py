"""Native float32 trajectories that must repeat bit for bit."""

import hashlib
import os
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.backends import backend
from mujoco_parity.backends.native import engine as native_backend
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.formats import archives
from mujoco_parity.inputs import models
from mujoco_parity.levels import variants
from mujoco_parity.reference import evaluator
from mujoco_parity.reference import native
from mujoco_parity.sampling import choosing

FORMAT = archives.Format('mujoco-parity baseline', 1)

_RECORDED = {'qvel': 'dof', 'qpos': 'coordinate', 'act': 'activation'}
_UPDATE = 'if this is meant, use --update, or run the .update target'


def _fingerprints(mjm: mujoco.MjModel) -> dict[str, dict[str, str]]:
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
    for name, value in models.parameters(mjm).items()
    if variants.is_physical(name) and np.size(value)
  }
  return {'build': build, 'model': model}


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
  inputs = {
    name: values if name in states_lib.DRIVING else values[:1]
    for name, values in plan.parts.items()
  }
  groups = {'plan': inputs, 'trajectory': _run(mjm, plan, peak)}
  FORMAT.save(path, {'peak': peak, **_fingerprints(mjm)}, groups)


def verify(path: files.PathLike, mjm: mujoco.MjModel) -> tuple[bool, list[str]]:
  """Replays a baseline's own inputs; returns if it repeats, and the report."""
  if not os.path.exists(path) or not os.path.getsize(path):
    raise errors.InputError(f'no baseline in {path} yet; --update records one')
  header, groups = FORMAT.load(path)
  stored, recorded = groups['plan'], dict(groups['trajectory'])
  try:
    steps, peak = len(recorded['qpos']), Peak(*header['peak'])
    changes = _changes(header, _fingerprints(mjm))
  except (KeyError, TypeError) as error:
    raise errors.InputError(
      f'the baseline {path} is damaged: {error!r}'
    ) from error

  sizes = {
    name: part.shape[1:] for name, part in states_lib.initial(mjm).parts.items()
  }
  if sizes != {name: part.shape[1:] for name, part in stored.items()}:
    return False, [
      f'differs: {path}: the state has another size',
      *changes,
      _UPDATE,
    ]
  plan = States(
    {k: np.resize(v, (steps, v.shape[1])) for k, v in stored.items()}
  )
  if parting := _parting(mjm, recorded, _run(mjm, plan, peak)):
    changes = changes or [
      '  no fingerprint changed: suspect the C library or the CPU'
    ]
    return False, [f'differs: {path}: {parting}', *changes, _UPDATE]
  return True, [f'match: {path}: {steps} steps repeat bit for bit', *changes]


def _changes(old: dict[str, Any], new: dict[str, dict[str, str]]) -> list[str]:
  lines = [
    f'  changed: {name}, from {old["build"].get(name)} to {now}'
    for name, now in new['build'].items()
    if old['build'].get(name) != now
  ]
  names = old['model'].keys() | new['model'].keys()
  changed = sorted(
    n for n in names if old['model'].get(n) != new['model'].get(n)
  )
  return lines + [f'  changed: the model, in {", ".join(changed)}'] * bool(
    changed
  )


def _parting(
  mjm: mujoco.MjModel, old: batch.Batch, new: batch.Batch
) -> str | None:
  """Describes the first number whose bits differ."""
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
  element = elements.describe(mjm, _RECORDED[name], int(index)).text
  end = np.abs(new['qpos'][-1] - old['qpos'][-1]).max()
  return (
    f'after step {step}, {name} of {element} is '
    f'{new[name][step, index]:.9g} and '
    f'was {old[name][step, index]:.9g}; qpos ends {end:.3g} apart'
  )
