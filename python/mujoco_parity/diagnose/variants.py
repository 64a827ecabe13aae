"""For a backend that runs a variant: what differs, and what only follows."""

import copy
import dataclasses
import re

import mujoco
import numpy as np

from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import fields
from mujoco_parity.compare import results
from mujoco_parity.inputs import models
from mujoco_parity.inputs import names

# what the compiler works out from the poses, transmissions and inertias
_DERIVED = (
  r'.*(invweight0|length0|_acc0|_M0|subtreemass|sameframe|pos(com)?0|_mat0)'
  r'|stat.meaninertia|tendon_lengthspring|actuator_lengthrange|eq_data'
  r'|dof_length'
)
# parameters that several stages read, by the stage that they belong to
_OWNED = {
  'kinematics': r'(body|geom|site|jnt|cam)_(pos|quat|axis)|qpos0',
  'tendons': r'actuator_(gear|cranklength)|wrap_prm',
  'mass': r'body_(mass|inertia|ipos|iquat)|.*_armature',
  'actuation': r'actuator_(\w+prm|\w+range|\w+limited)',
  'passive': r'.*_(damping|stiffness)(poly)?|opt.(density|viscosity|wind)'
  r'|geom_fluid|body_gravcomp',
  'bias': r'opt.gravity',
  'collision': r'(geom|pair)_(size|rbound|aabb|margin|gap|friction|sol\w+)',
  'constraints': r'.*_sol(ref|imp).*|.*_(range|margin|frictionloss)|eq_data'
  r'|opt.(impratio|cone)',
  'solver': r'opt.(\w*iterations|\w*tolerance|solver)',
  'integrator': r'opt.timestep',
}
_COSMETIC = re.compile(
  r'name|path|key_|bvh_|tex|mat_|light_|skin|map|[BDM]_|.*(rgba|_user|group)$'
)
_KINDS = {'jnt': 'joint', 'cam': 'camera', 'eq': 'equality'}
_MOST_LISTED = 50


def is_physical(parameter: str) -> bool:
  """Whether a parameter is more than a name, a colour or an index table."""
  return not _COSMETIC.match(parameter)


def _changed(mjm: mujoco.MjModel, variant: mujoco.MjModel) -> list[str]:
  theirs = models.parameters(variant)
  return [
    name
    for name, ours in models.parameters(mjm).items()
    if is_physical(name) and not np.array_equal(ours, theirs[name])
  ]


def differences(
  mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> tuple[str, ...]:
  """Describes the parameters that differ, the derived ones last."""
  changed = _changed(mjm, variant)
  changed.sort(key=lambda name: bool(re.fullmatch(_DERIVED, name)))
  return tuple(_describe(mjm, variant, name) for name in changed[:_MOST_LISTED])


def _describe(mjm: mujoco.MjModel, variant: mujoco.MjModel, name: str) -> str:
  ours, theirs = (np.atleast_1d(models.get(m, name)) for m in (mjm, variant))
  if ours.shape != theirs.shape:
    return f'{name}: shape {ours.shape} and {theirs.shape}'
  at = np.argwhere(ours != theirs)
  kind, row = name.split('_')[0], int(at[0, 0])
  kind = _KINDS.get(kind, kind)
  if kind == 'dof':
    kind, row = 'joint', mjm.dof_jntid[row]
  where = f' of {names.name(mjm, kind, row)}' if kind in names.KINDS else ''
  more = f', and {len(at) - 1} more numbers' if len(at) > 1 else ''
  first = tuple(at[0])
  return f'{name}{where}: {ours[first]:.9g} and {theirs[first]:.9g}{more}'


def root_causes(
  comparison: comparison_lib.Comparison, findings: tuple[results.Finding, ...]
) -> tuple[results.Finding, ...]:
  """Drops a finding if another stage's parameters are all that is behind it.

  Damping, say, is read by the passive forces and again by the integrator. The
  integrator's finding is dropped only if it goes away once the reference has
  the variant's values of what the other stage is blamed for.

  Args:
    comparison: with a variant.
    findings: in stage order.

  Returns:
    The findings that remain.
  """
  setup = comparison.setup
  changed = _changed(setup.mjm, setup.variant)
  kept = list(findings)
  for finding in reversed(findings):
    others = {each.stage for each in kept} - {finding.stage}
    patterns = [_OWNED[stage] for stage in others & _OWNED.keys()]
    patterns += [_DERIVED] * bool(others & set(fields.STAGES[:3]))
    blamed = [n for n in changed if any(re.fullmatch(p, n) for p in patterns)]
    if blamed and _follows(comparison, finding, blamed):
      kept = [each for each in kept if each is not finding]
  return tuple(kept)


def _follows(
  comparison: comparison_lib.Comparison,
  finding: results.Finding,
  blamed: list[str],
) -> bool:
  assert finding._samples is not None
  mjm = copy.copy(comparison.setup.mjm)
  for name in blamed:
    models.put(mjm, name, models.get(comparison.setup.variant, name))
  setup = dataclasses.replace(comparison.setup, mjm=mjm)
  again = comparison_lib.Comparison(setup, comparison.backend)
  judged = again.run(finding._samples, step=finding.stage == 'integrator')
  left = [other.stage for other in judged.findings()]
  return finding.stage not in (*left, 'rollout')
