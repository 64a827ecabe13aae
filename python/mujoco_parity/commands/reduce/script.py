"""A script that shows a finding with only MuJoCo, NumPy and the backend.

It is put together from the sections of script.py.tmpl and of the backend's own
template. Names from the model enter it only as string literals.
"""

from collections.abc import Sequence
import math
import pathlib
import string
import sys
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import pairs
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines import scripts

MARK = 'Written by mujoco-parity reduce'

_ORDER = (
  *('head', 'unshadow', 'imports', 'state', 'controls', 'load', 'extras'),
  *('cpu', 'cpu call', 'cpu rollout', 'cpu getter', 'cpu efc_J', 'cpu get'),
  *('run', 'call', 'rollout', 'getter', 'efc_J', 'get', 'efc_J functions'),
)
_ONE_CALL = ('cpu call', 'call')
_ROLLOUT = ('controls', 'cpu rollout', 'rollout')
_EFC_J = ('cpu efc_J', 'efc_J', 'efc_J functions')
_OPTIONAL = dict.fromkeys(('efc_J', 'efc_J functions', 'dense jacobian'), '')
_FLEXES = """
  flexes = get('contact.flex').reshape(-1, 2)
  geoms = np.where(geoms < 0, mjm.ngeom + flexes, geoms)"""
_CONTACT = {
  'count': 'np.array([[len(slots)]])',
  'normal': "get('contact.frame').reshape(-1, 9)[slots, :3]"
  ' * np.sign(np.diff(geoms[slots]))',
  'frame': "get('contact.frame').reshape(-1, 9)[slots, 3:6]",
}
_ROWS = {
  'efc_J': "get('efc_J').reshape(-1, mjm.nv)[rows]",
  'efc.count': 'np.array([[len(rows)]])',
  'efc_pos': "np.sort((get('efc_pos') - get('efc_margin'))[rows])[None]",
}


def render(
  mjm: mujoco.MjModel,
  finding: results.Finding,
  backend: str,
  models: Sequence[str],
  options: scripts.Options,
  controls: Sequence[Sequence[float]] = (),
) -> str:
  """Returns the script.

  Args:
    mjm: the reduced model.
    finding: what it shows.
    backend: a backend that has a script.
    models: the file name of the model, then of the backend's variant if any.
    options: of the backend.
    controls: for a finding of a rollout, those of each step up to its own.
  """
  writer = registry.script(backend)
  assert writer is not None
  reader, slots = _reader(mjm, finding)
  slots |= writer.slots(backend, mjm, options)
  slots |= {
    'mark': MARK,
    'backend': backend,
    'model': ascii(models[0]),
    'variant': 'load(' + ascii(models[-1]) + ')' if models[1:] else 'mjm',
    'title': ascii(f'{finding.field} of {finding.element}'),
    'tolerance': f'{_tolerance(finding):.3g}',
    'call': 'step' if finding.stage == 'integrator' else 'forward',
    'prefix': repr(states_lib.EXTRA_PREFIX),
    'controls': '\n'.join(
      f'  [{", ".join(map(str, np.asarray(row, np.float32)))}],'
      for row in controls
    ),
  }
  # the script must not be imported in place of a module of the same name
  stem = pathlib.Path(models[0]).stem
  hides = stem in {*sys.stdlib_module_names, *sys.modules, *writer.modules}
  sections = {**_OPTIONAL, **scripts.sections(__file__), **writer.sections}
  left_out = {
    'unshadow': not hides,
    'extras': not states_lib.extras(mjm),
    **dict.fromkeys(_EFC_J, finding.field != 'efc_J'),
    **dict.fromkeys(
      _ONE_CALL if finding.stage == 'rollout' else _ROLLOUT, True
    ),
  }
  chosen = (name for name in (*_ORDER, *reader) if not left_out.get(name))
  text = ''.join(sections[name] for name in (*chosen, 'main'))
  return string.Template(text).substitute(slots)


def _tolerance(finding: results.Finding) -> float:
  """Returns a bound between the noise and the difference that was seen."""
  gap = abs(finding.value - finding.reference)
  if math.isfinite(gap) and math.isfinite(finding.error):
    # the script runs whole pipelines, in which rounding adds up
    return gap / min(finding.error, 10)
  size = np.nan_to_num(np.abs([finding.reference]))
  return float(fields.BY_NAME[finding.field].table.around(size)[0])


def _reader(
  mjm: mujoco.MjModel, finding: results.Finding
) -> tuple[list[str], dict[str, Any]]:
  """Returns the sections that read the field, and what fills their slots."""
  assert finding.where.locus is not None
  field, (_, kind, ids) = fields.BY_NAME[finding.field], finding.where.locus
  ids = tuple(map(int, ids))
  if field.kind == 'pair':
    name = field.name.removeprefix('contact.')
    part = batch.CONTACT.get(name, slice(0, 1))
    column = (
      f"get('contact.{name}').reshape(-1, {part.stop - part.start})[slots]"
    )
    value = _CONTACT.get(name, column)
    pair = _pair(mjm, finding.where.locus)
    reach = _reach(mjm, pair['geoms'])
    return ['contacts'], {'value': value, 'reach': reach, **pair}
  if field.kind == 'row':
    value = _ROWS.get(field.name, f'np.sort(get({field.name!r})[rows])[None]')
    slots = {
      'type': mujoco.mjtConstraint(finding.where.variety).name,
      'value': value,
    }
    if finding.where.variety in batch.CONTACT_ROWS:
      return ['contact rows'], slots | _pair(mjm, finding.where.locus)
    owners = np.flatnonzero(mjm.dof_jntid == ids[0]).tolist()
    is_dof = finding.where.variety == int(
      mujoco.mjtConstraint.mjCNSTR_FRICTION_DOF
    )
    return ['rows'], slots | {'ids': owners if is_dof else list(ids)}

  own = _own(mjm, field, finding.element)
  span = f'{own[0]}:{own[-1] + 1}'
  if field.name in ('M', 'qacc_smooth.residual'):
    residual = "(mass @ get('qacc_smooth') - get('qfrc_smooth'))"
    value = f'{"mass" if field.name == "M" else residual}[{span}]'
    return ['mass'], {'value': value}
  if field.name in ('ten_J', 'actuator_moment'):
    pattern = "get(f'moment_{name}')"
    if field.name == 'ten_J':
      pattern = "getattr(mjm, f'ten_J_{name}')"
    return ['jacobian', 'dense jacobian', 'sparse'], {
      'name': repr(field.name),
      'span': span,
      'pattern': pattern,
    }
  if field.name == 'rollout.tree_asleep':
    return ['dense'], {'value': f"(1.0 * (get('tree_asleep') >= 0))[{span}]"}
  whole = field.name.removeprefix('step.').removeprefix('rollout.')
  whole = 'qpos' if whole == 'distance' else whole.partition('.')[0]
  name, width, part = field.part or (whole, 0, slice(0))
  if name.endswith('xmat'):
    return ['rotation'], {'name': repr(name), 'index': own[0]}
  width = width or _width(mjm, name)
  columns = f', {part.start}:{part.stop}' if field.part else ''
  shaped = f'.reshape(-1, {width})' if width > 1 else ''
  value = f'get({name!r}){shaped}[{span}{columns}]'
  quaternion = name == 'xquat' or (
    kind == 'sensor'
    and mjm.sensor_datatype[ids[0]]
    == int(mujoco.mjtDataType.mjDATATYPE_QUATERNION)
  )
  return ['quaternion' if quaternion else 'dense'], {'value': value}


def _pair(mjm: mujoco.MjModel, locus: elements.Element) -> dict[str, Any]:
  """Returns the slots that pick a pair's contacts; flexes follow the geoms."""
  members = elements.members(mjm, locus)
  return {
    'geoms': [int(i) + mjm.ngeom * (kind == 'flex') for kind, i in members],
    'flexes': _FLEXES if locus.kind == 'flex' else '',
  }


def _reach(mjm: mujoco.MjModel, geoms: Sequence[int]) -> str:
  """Returns the distance from which the judge leaves a pair's contacts out."""
  states = states_lib.initial(mjm, 0 if mjm.nkey else None)
  reach = pairs.reach(
    mjm, states, np.zeros(1, int), np.array([geoms]), np.zeros(1)
  )
  # a contact in the gap counts if a sensor or adhesion reads it
  return 'np.inf' if reach[0] > 0 else "get('contact.includemargin')"


def _width(mjm: mujoco.MjModel, name: str) -> int:
  """Returns how many numbers each element has in an array of mjData."""
  shape = np.shape(getattr(mujoco.MjData(mjm), name))
  return shape[1] if len(shape) > 1 else 1


def _own(mjm: mujoco.MjModel, field: fields.Field, element: str) -> list[int]:
  """Returns an element's indices among the elements of a field's kind."""
  if field.kind == 'slot':
    return [int(element.split()[-1])]
  kind = 'dof' if field.kind == 'entry' else field.kind
  others = {
    'coordinate': mjm.nq,
    'activation': mjm.na,
    'reading': mjm.nsensordata,
    'tree': mjm.ntree,
    'energy': 2,
  }
  count = elements.count(mjm, kind, others.get(kind, 1))
  return [
    i for i in range(count) if elements.describe(mjm, kind, i).text == element
  ]
