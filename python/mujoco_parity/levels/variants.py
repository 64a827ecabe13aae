"""Compares the two models, when the backend is given a variant of MuJoCo's."""

from collections.abc import Iterator, Sequence
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.levels import comparison as comparison_lib

# what the compiler works out from the poses, transmissions and inertias
_DERIVED = (
  r'.*(invweight0|length0|_acc0|_M0|subtreemass|sameframe|_pos(com)?0|_mat0)'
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
_MOST_TRIALS = 200
_WITH_CONSTANTS = Change.editing(
  'the derived constants worked out again',
  lambda mjm: mujoco.mj_setConst(mjm, mujoco.MjData(mjm)),
  only='reference',
)


def is_physical(parameter: str) -> bool:
  """Whether a parameter is more than a name, a colour or an index table."""
  return not _COSMETIC.match(parameter)


def is_chosen(parameter: str) -> bool:
  """Whether a parameter is one that people set, and that moves something."""
  derived = re.fullmatch(f'{_DERIVED}|geom_(aabb|rbound)', parameter)
  return is_physical(parameter) and (not derived or parameter == 'eq_data')


def entry(mjm: mujoco.MjModel, name: str, column: int) -> str:
  """Names one number of a parameter, given its flat index."""
  shape = np.shape(parameters.get(mjm, name))
  row, *rest = map(int, np.unravel_index(column, shape or (1,)))
  if element := _element(mjm, name, row):
    return f'{name}{rest or ""}{element}'
  return name + (str([row, *rest]) if shape else '')


def _element(mjm: mujoco.MjModel, name: str, row: int) -> str:
  kind = name.split('_')[0]
  kind = _KINDS.get(kind, kind)
  if kind == 'dof':
    kind, row = 'joint', mjm.dof_jntid[row]
  return f' of {names.name(mjm, kind, row)}' if kind in names.KINDS else ''


def changed(mjm: mujoco.MjModel, variant: mujoco.MjModel) -> list[str]:
  theirs = parameters.of(variant)
  return [
    name
    for name, ours in parameters.of(mjm).items()
    if is_physical(name) and not np.array_equal(ours, theirs[name])
  ]


def same_shapes(mjm: mujoco.MjModel, variant: mujoco.MjModel) -> bool:
  return all(
    np.shape(parameters.get(mjm, name))
    == np.shape(parameters.get(variant, name))
    for name in changed(mjm, variant)
  )


def differences(
  mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> tuple[str, ...]:
  """Describes the parameters that differ, the derived ones last."""
  listed = changed(mjm, variant)
  listed.sort(key=lambda name: bool(re.fullmatch(_DERIVED, name)))
  return tuple(describe(mjm, variant, name) for name in listed[:_MOST_LISTED])


def chosen_by_stage(
  mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> dict[str, list[str]]:
  """Returns the differing parameters that people set, grouped by stage.

  Those that belong to no single stage are under ''.
  """
  found: dict[str, list[str]] = {}
  for name in filter(is_chosen, changed(mjm, variant)):
    owners = (s for s, names in _OWNED.items() if re.fullmatch(names, name))
    found.setdefault(next(owners, ''), []).append(name)
  return found


def describe(mjm: mujoco.MjModel, variant: mujoco.MjModel, name: str) -> str:
  ours, theirs = (
    np.atleast_1d(parameters.get(m, name)) for m in (mjm, variant)
  )
  if ours.shape != theirs.shape:
    return f'{name}: shape {ours.shape} and {theirs.shape}'
  at = np.argwhere(ours != theirs)
  where = _element(mjm, name, int(at[0, 0]))
  more = f', and {len(at) - 1} more numbers' if len(at) > 1 else ''
  first = tuple(at[0])
  return f'{name}{where}: {ours[first]:.9g} and {theirs[first]:.9g}{more}'


def root_causes(
  comparison: comparison_lib.Comparison, findings: tuple[results.Finding, ...]
) -> tuple[tuple[results.Finding, ...], comparison_lib.Comparison | None]:
  """Drops each finding that comes only from another finding's parameters.

  Damping, for example, is read by the passive forces and again by the
  integrator. The integrator's finding is dropped only if it goes away once
  MuJoCo has the variant's values of the parameters that the passive forces'
  finding is blamed for.

  A failing finding is blamed for all parameters of its stage. An accepted
  finding must hide nothing, so it is blamed only for the exact entries whose
  adoption mends it. It is blamed for none while its stage also has a failing
  finding, since the same entries may cause both.

  Args:
    comparison: the backend, which may run a variant, and its judge.
    findings: in stage order.

  Returns:
    The findings that remain, and perhaps a comparison to run next. That is
    returned if only accepted findings remain. Its reference has adopted their
    entries, and it must find no failure either.
  """
  setup = comparison.setup
  if setup.variant is setup.mjm or len(findings) < 2:
    return findings, None
  differing = changed(setup.mjm, setup.variant)
  failing = {each.stage for each in findings if each.accepted is None}
  accepted = [each for each in findings if each.stage not in failing]
  mended = _with_accepted(comparison, differing, accepted)
  kept = list(findings)
  for finding in reversed(findings):
    if finding.accepted is not None or finding.stage == 'rollout':
      continue
    others = {f.stage for f in kept if f.accepted is None} - {finding.stage}
    patterns = [_OWNED[stage] for stage in others & _OWNED.keys()]
    if others & set(fields.STAGES[:3]):
      patterns.append(_DERIVED)
    blamed = [n for n in differing if any(re.fullmatch(p, n) for p in patterns)]
    if not (blamed or mended):
      continue
    left = _again(comparison, mended + adoption(setup.variant, blamed), finding)
    if not any(f.stage == finding.stage and f.accepted is None for f in left):
      kept = [each for each in kept if each is not finding]
  stands = any(each.accepted is None for each in kept)
  if not mended or stands or len(kept) == len(findings):
    return tuple(kept), None
  return tuple(kept), comparison.under(mended)


def adoption(
  variant: mujoco.MjModel, adopted: Sequence[str], index: Any = ...
) -> Change:
  """Returns the change that gives MuJoCo some of a variant's parameters.

  Args:
    variant: the backend's model.
    adopted: the names of the parameters.
    index: the one entry of each to adopt; by default all.
  """

  def adopt(mjm: mujoco.MjModel) -> None:
    for name in adopted:
      values = np.array(parameters.get(mjm, name))
      values[index] = np.array(parameters.get(variant, name))[index]
      parameters.put(mjm, name, values)

  text = f"the backend model's {', '.join(adopted)} in MuJoCo"
  return Change.editing(text, adopt, only='reference')


def _again(
  comparison: comparison_lib.Comparison,
  change: Change,
  finding: results.Finding,
) -> list[results.Finding]:
  """Judges a finding's states again."""
  assert finding.where.samples is not None
  again = comparison.under(change) if change else comparison
  return again.findings(again.run(finding.where.samples, finding.level > 1))


def _entries(
  mjm: mujoco.MjModel, variant: mujoco.MjModel, name: str
) -> Iterator[Any]:
  """Yields the index of each entry in which a parameter differs."""
  ours, theirs = (
    np.array(parameters.get(each, name)) for each in (mjm, variant)
  )
  if ours.shape == theirs.shape:
    yield from map(tuple, np.argwhere(ours != theirs))


def _with_accepted(
  comparison: comparison_lib.Comparison,
  differing: Sequence[str],
  accepted: Sequence[results.Finding],
) -> Change:
  """Returns a change that adopts the entries behind the accepted findings.

  An entry counts if giving it to MuJoCo more than halves a difference.
  """
  setup = comparison.setup
  trials = [
    (finding, name, index)
    for finding in accepted
    for name in differing
    if re.fullmatch(_OWNED.get(finding.stage, ''), name)
    for index in _entries(setup.mjm, setup.variant, name)
  ]
  mended = Change()
  for finding, name, index in trials[:_MOST_TRIALS]:
    adopted = adoption(setup.variant, [name], index)
    before, after = (
      _sizes(_again(comparison, change, finding), finding)
      for change in (Change(), adopted)
    )
    if any(
      after.get(each, 0) < before[each] / 2
      for each in finding.elements
      if each in before
    ):
      mended += adopted
  return mended + _WITH_CONSTANTS if mended else mended


def _sizes(
  found: Sequence[results.Finding], like: results.Finding
) -> dict[str, float]:
  """Returns the largest difference of each element in the field of `like`."""
  alike = [each for each in found if each.field == like.field]
  # a finding that is not accepted is larger, so it comes last and wins
  alike.sort(key=lambda each: each.accepted is None)
  return {name: size for each in alike for name, size in each.elements.items()}
