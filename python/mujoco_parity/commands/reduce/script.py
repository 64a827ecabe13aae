"""A script that shows a finding with only MuJoCo, NumPy and the backend.

It is put together from the sections of script.py.tmpl. Names from the model
enter it only as string literals.
"""

from collections.abc import Sequence
import math
import pathlib
import re
import string
import sys
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.inputs import overrides

BACKENDS = ('warp', 'mjx', 'mjx64')
MARK = 'Written by mujoco-parity reduce'

_TEMPLATE = pathlib.Path(__file__).with_name('script.py.tmpl')
_WIDTHS = {'xquat': 4, 'cdof': 6, 'flexvert_xpos': 3}
_CONTACT = {
  'count': 'np.array([[len(slots)]])',
  'normal': "get('contact.frame').reshape(-1, 9)[slots, :3]"
  ' * np.sign(np.diff(geoms[slots]))',
  'frame': "get('contact.frame').reshape(-1, 9)[slots, 3:6]",
}
_ROWS = {
  'efc.count': 'np.array([[len(rows)]])',
  'efc_pos': "np.sort((get('efc_pos') - get('efc_margin'))[rows])[None]",
}


class Options(NamedTuple):
  """How the user had the backend run."""

  device: str | None = None
  nconmax: int | None = None
  njmax: int | None = None
  overrides: Sequence[str] = ()  # backend.NAME=VALUE


def render(
  mjm: mujoco.MjModel,
  finding: results.Finding,
  backend: str,
  models: Sequence[str],
  options: Options,
) -> str:
  """Returns the script.

  Args:
    mjm: the reduced model.
    finding: what it shows.
    backend: one of BACKENDS.
    models: the file name of the model, then of the backend's variant if any.
    options: of the backend.
  """
  engine = 'warp' if backend == 'warp' else 'mjx'
  reader, slots = _reader(mjm, finding, engine)
  slots |= _warp(mjm, options) if engine == 'warp' else _mjx(backend, options)
  slots |= {
    'mark': MARK,
    'backend': backend,
    'model': ascii(models[0]),
    'variant': 'load(' + ascii(models[-1]) + ')' if models[1:] else 'mjm',
    'title': ascii(f'{finding.field} of {finding.element}'),
    'tolerance': f'{_tolerance(finding):.3g}',
    'call': 'step' if finding.stage == 'integrator' else 'forward',
    'prefix': repr(states_lib.EXTRA_PREFIX),
  }
  # the script must not be imported in place of a module of the same name
  stem = pathlib.Path(models[0]).stem
  shadows = stem in sys.stdlib_module_names or stem in sys.modules
  shadows |= stem in ('warp', 'mujoco_warp', 'jax', 'scipy', 'trimesh')
  chosen = ['head', *['unshadow'] * shadows, f'{engine} imports', 'state']
  chosen += ['extras'] * bool(states_lib.extras(mjm)) + ['cpu', engine]
  parts = re.split(r'^#: (.*)\n', _TEMPLATE.read_text(), flags=re.MULTILINE)
  sections = dict(zip(parts[1::2], parts[2::2], strict=True))
  text = ''.join(sections[name] for name in (*chosen, *reader, 'main'))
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
  mjm: mujoco.MjModel, finding: results.Finding, engine: str
) -> tuple[list[str], dict[str, Any]]:
  """Returns the sections that read the field, and what fills their slots."""
  assert finding._locus is not None
  field, (_, kind, ids) = fields.BY_NAME[finding.field], finding._locus
  ids = tuple(map(int, ids))
  if field.kind == 'pair':
    name = field.name.removeprefix('contact.')
    part = batch.CONTACT.get(name, slice(0, 1))
    column = (
      f"get('contact.{name}').reshape(-1, {part.stop - part.start})[slots]"
    )
    value = _CONTACT.get(name, column)
    return ['contacts'], {'geoms': list(ids), 'value': value}
  if field.kind == 'row':
    value = _ROWS.get(field.name, f'np.sort(get({field.name!r})[rows])[None]')
    slots = {
      'type': mujoco.mjtConstraint(finding._variety).name,
      'value': value,
    }
    if finding._variety in batch.CONTACT_ROWS:
      return ['contact rows'], slots | {'geoms': list(ids)}
    owners = np.flatnonzero(mjm.dof_jntid == ids[0]).tolist()
    is_dof = finding._variety == int(mujoco.mjtConstraint.mjCNSTR_FRICTION_DOF)
    return [f'{engine} rows'], slots | {'ids': owners if is_dof else list(ids)}

  own = _own(mjm, field, finding.element)
  span = f'{own[0]}:{own[-1] + 1}'
  if field.name in ('M', 'qacc_smooth.residual'):
    residual = "(mass @ get('qacc_smooth') - get('qfrc_smooth'))"
    value = f'{"mass" if field.name == "M" else residual}[{span}]'
    return ['mass'], {'value': value}
  if field.name in ('ten_J', 'actuator_moment'):
    pattern = "getattr(mjm, f'ten_J_{name}')", "get(f'moment_{name}')"
    return ['jacobian', *['dense jacobian'] * (engine == 'mjx'), 'sparse'], {
      'name': repr(field.name),
      'span': span,
      'pattern': pattern[field.name != 'ten_J'],
    }
  whole = field.name.removeprefix('step.').partition('.')[0], 0, slice(0)
  name, width, part = field.part or whole
  if name.endswith('xmat'):
    return ['rotation'], {'name': repr(name), 'index': own[0]}
  spatial = field.kind in ('body', 'joint', 'geom', 'site', 'camera')
  width = width or _WIDTHS.get(name, 3 if spatial else 1)
  columns = f', {part.start}:{part.stop}' if field.part else ''
  shaped = f'.reshape(-1, {width})' * (width > 1)
  value = f'get({name!r}){shaped}[{span}{columns}]'
  quaternion = name == 'xquat' or (
    kind == 'sensor'
    and mjm.sensor_datatype[ids[0]]
    == int(mujoco.mjtDataType.mjDATATYPE_QUATERNION)
  )
  return ['quaternion' if quaternion else 'dense'], {'value': value}


def _own(mjm: mujoco.MjModel, field: fields.Field, element: str) -> list[int]:
  """Returns the indices, among those of a field's kind, of one element."""
  if field.kind == 'slot':
    return [int(element.split()[-1])]
  kind = 'dof' if field.kind == 'entry' else field.kind
  others = {
    'coordinate': mjm.nq,
    'activation': mjm.na,
    'reading': mjm.nsensordata,
  }
  count = elements.count(mjm, kind, others.get(kind, 1))
  return [
    i for i in range(count) if elements.describe(mjm, kind, i).text == element
  ]


def _extra(options: Options) -> dict[str, str]:
  pairs = map(overrides.split, options.overrides)
  return {name.removeprefix('backend.'): text for name, text in pairs}


def _warp(mjm: mujoco.MjModel, options: Options) -> dict[str, Any]:
  mjd = states_lib.initial(mjm, 0).to_data(mjm)
  mujoco.mj_fwdPosition(mjm, mjd)
  lines = []
  for name, text in _extra(options).items():
    value = {'true': 'True', 'false': 'False'}.get(text.lower())
    if name == 'tolerance':
      lines.append(f'm.opt.tolerance.fill_({float(text)!r})')
    else:
      lines.append(f'm.opt.{name} = {value or int(text)}')

  def room(needed: int, least: int) -> int:
    return max(least, 1 << (2 * needed - 1).bit_length())

  device = (options.device or '').lower().replace('gpu', 'cuda')
  return {
    'device': ascii(device or None),
    'nconmax': options.nconmax or room(mjd.ncon, 64),
    'njmax': options.njmax or room(mjd.nefc, 64),
    'options': ''.join(f'\n    {line}' for line in lines),
  }


def _mjx(backend: str, options: Options) -> dict[str, Any]:
  scopes = [f'jax.enable_x64({backend == "mjx64"})']
  if precision := _extra(options).get('matmul_precision'):
    scopes.append(f'jax.default_matmul_precision({precision!a})')
  if (options.device or '').lower() == 'cpu':
    scopes.append("jax.default_device(jax.devices('cpu')[0])")
  return {'scopes': ', '.join(scopes)}
