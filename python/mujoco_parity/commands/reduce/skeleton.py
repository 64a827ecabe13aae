"""Rebuilds the elements of a compiled model, which has no source to save.

The spec has every element, with its type and with what it refers to. Its other
numbers need only compile: `parameters` writes the model's own into the tree.
"""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.reduce import compiled

_OBJ, _TRN, _WRAP = mujoco.mjtObj, mujoco.mjtTrn, mujoco.mjtWrap
_EQ, _GEOM = mujoco.mjtEq, mujoco.mjtGeom

# compiling keeps neither a flex's material nor the keys of a plugin's settings
_LOST = {'nflex': 'flexes', 'nplugin': 'plugins'}
_KINDS = {
  int(_OBJ.mjOBJ_XBODY): 'body',
  **{int(kind.obj): name for name, kind in compiled.KINDS.items()},
}
_TARGETS = {
  int(_TRN.mjTRN_JOINT): 'joint',
  int(_TRN.mjTRN_JOINTINPARENT): 'joint',
  int(_TRN.mjTRN_TENDON): 'tendon',
  int(_TRN.mjTRN_BODY): 'body',
}
_COUPLED = {int(_EQ.mjEQ_JOINT): 'joint', int(_EQ.mjEQ_TENDON): 'tendon'}
_SLEEP = mujoco.mjtSleepPolicy
_CHOSEN_SLEEP = (
  _SLEEP.mjSLEEP_NEVER,
  _SLEEP.mjSLEEP_ALLOWED,
  _SLEEP.mjSLEEP_INIT,
)
_TETRAHEDRON = [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1]
_FLAT = 1e-6  # the volume of a mesh, over the cube of its width


def build(mjm: mujoco.MjModel, label: str) -> mujoco.MjSpec:
  """Returns a spec with the elements of a model, in their order."""
  if lost := [what for size, what in _LOST.items() if getattr(mjm, size)]:
    raise errors.InputError(
      f'cannot reduce {label}: a compiled model does not keep what its '
      f'{" and ".join(lost)} were made from; give its MJCF or its MjSpec'
    )
  spec = mujoco.MjSpec()
  spec.modelname = mjm.names.split(b'\0', 1)[0].decode(errors='replace')
  spec.compiler.degree = False
  spec.nuserdata = mjm.nuserdata
  for add in (_assets, _bodies, _tendons, _actuators, _sensors, _constraints):
    add(spec, mjm)
  for numeric in map(mjm.numeric, range(mjm.nnumeric)):
    spec.add_numeric(name=numeric.name, data=numeric.data, size=numeric.size[0])
  return spec


def _each(mjm: mujoco.MjModel, kind: str) -> Iterator[tuple[int, str]]:
  for i in range(compiled.count(mjm, kind)):
    yield i, compiled.name(mjm, kind, i)


def _name(mjm: mujoco.MjModel, kind: str, i: int) -> str:
  return compiled.name(mjm, kind, i) if i >= 0 else ''


def _copy(
  element: Any, mjm: mujoco.MjModel, kind: str, i: int, attributes: str
) -> None:
  """Copies attributes from the model's arrays, where this MuJoCo has both."""
  for attribute in attributes.split():
    array = f'{compiled.KINDS[kind].prefix}_{attribute}'
    if hasattr(mjm, array) and hasattr(element, attribute):
      value, usual = compiled.row(mjm, array, i), getattr(element, attribute)
      setattr(
        element, attribute, value if value.ndim else type(usual)(value.item())
      )
  if hasattr(element, 'nsample'):
    element.nsample, element.interp = compiled.row(mjm, f'{kind}_history', i)


def _assets(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  """Adds stand-ins, which `assets.inline` fills."""
  for i, name in _each(mjm, 'mesh'):
    mesh = spec.add_mesh(name=name, uservert=_TETRAHEDRON)
    corners = compiled.vertices(mjm, i)[compiled.faces(mjm, i)].astype(float)
    volume = np.abs(np.linalg.det(corners)).sum() / 6
    if volume < _FLAT * np.ptp(corners) ** 3:
      mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
  for i, name in _each(mjm, 'hfield'):
    size = mjm.hfield_size[i]
    spec.add_hfield(name=name, size=size, nrow=2, ncol=2, userdata=[0] * 4)


def _bodies(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  bodies = [spec.worldbody]
  for i, name in list(_each(mjm, 'body'))[1:]:
    body = bodies[mjm.body_parentid[i]].add_body(name=name)
    body.mocap = bool(mjm.body_mocapid[i] >= 0)
    body.explicitinertial, body.mass = True, 1
    body.ipos, body.inertia = [0, 0, 0], [1, 1, 1]
    _copy(body, mjm, 'body', i, 'pos quat')
    bodies.append(body)
  for i, policy in zip(mjm.tree_bodyadr, mjm.tree_sleep_policy, strict=True):
    if _SLEEP(policy) in _CHOSEN_SLEEP:
      bodies[i].sleep = _SLEEP(policy)
  for i, name in _each(mjm, 'joint'):
    joint = bodies[mjm.jnt_bodyid[i]].add_joint(name=name)
    _copy(joint, mjm, 'joint', i, 'type pos axis limited range')
  for i, name in _each(mjm, 'geom'):
    geom = bodies[mjm.geom_bodyid[i]].add_geom(name=name)
    _copy(geom, mjm, 'geom', i, 'type pos quat size contype conaffinity')
    if geom.type == _GEOM.mjGEOM_HFIELD:
      geom.hfieldname = _name(mjm, 'hfield', mjm.geom_dataid[i])
    elif geom.type in (_GEOM.mjGEOM_MESH, _GEOM.mjGEOM_SDF):
      geom.meshname = _name(mjm, 'mesh', mjm.geom_dataid[i])
    if mjm.geom_fluid[i, 0]:
      geom.fluid_ellipsoid, geom.fluid_coefs = 1, mjm.geom_fluid[i, 1:6]
  for i, name in _each(mjm, 'site'):
    site = bodies[mjm.site_bodyid[i]].add_site(name=name)
    _copy(site, mjm, 'site', i, 'type pos quat size')
    if site.type == _GEOM.mjGEOM_MESH:
      site.meshname = _name(mjm, 'mesh', mjm.site_dataid[i])
  for i, name in _each(mjm, 'camera'):
    camera = bodies[mjm.cam_bodyid[i]].add_camera(name=name)
    _copy(camera, mjm, 'camera', i, 'mode resolution output')
    camera.proj = mujoco.mjtProjection(mjm.cam_projection[i])
    camera.targetbody = _name(mjm, 'body', mjm.cam_targetbodyid[i])
    if mjm.cam_sensorsize[i].any():
      camera.sensor_size = mjm.cam_sensorsize[i]
      camera.focal_length = mjm.cam_intrinsic[i, :2]
      camera.principal_length = mjm.cam_intrinsic[i, 2:]


def _tendons(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  for i, name in _each(mjm, 'tendon'):
    tendon = spec.add_tendon(name=name)
    _copy(tendon, mjm, 'tendon', i, 'limited range')
    if hasattr(mjm, 'wrap_capstan'):  # a capstan needs a spring to compile
      tendon.stiffness[0] = mjm.tendon_stiffness[i]
    for at in mjm.tendon_adr[i] + np.arange(mjm.tendon_num[i]):
      kind = _WRAP(mjm.wrap_type[at])
      target, number = mjm.wrap_objid[at], mjm.wrap_prm[at]
      if kind == _WRAP.mjWRAP_JOINT:
        wrap = tendon.wrap_joint(_name(mjm, 'joint', target), number)
      elif kind == _WRAP.mjWRAP_SITE:
        wrap = tendon.wrap_site(_name(mjm, 'site', target))
      elif kind == _WRAP.mjWRAP_PULLEY:
        wrap = tendon.wrap_pulley(number)
      else:
        side = _name(mjm, 'site', round(number))
        wrap = tendon.wrap_geom(_name(mjm, 'geom', target), side)
      if hasattr(mjm, 'wrap_capstan') and mjm.wrap_capstan[at]:
        wrap.capstan = mjm.wrap_capstan[at]


def _actuators(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  copied = (
    'trntype dyntype gaintype biastype dynprm gainprm biasprm gear cranklength '
    'lengthrange ctrlspec delay'
  )
  for i, name in _each(mjm, 'actuator'):
    actuator = spec.add_actuator(name=name)
    _copy(actuator, mjm, 'actuator', i, copied)
    first, second = mjm.actuator_trnid[i]
    if actuator.trntype.name == 'mjTRN_SO3':
      # the compiler makes this type from a ball joint, or from a pair of sites
      actuator.trntype = _TRN.mjTRN_JOINT if second < 0 else _TRN.mjTRN_SITE
    kind = _TARGETS.get(int(actuator.trntype), 'site')
    actuator.target = _name(mjm, kind, first)
    if actuator.trntype == _TRN.mjTRN_SLIDERCRANK:
      actuator.slidersite = _name(mjm, 'site', second)
    elif kind == 'site':
      actuator.refsite = _name(mjm, 'site', second)
    if mjm.actuator_actnum[i] > 1:
      actuator.actdim = mjm.actuator_actnum[i]


def _sensors(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  copied = 'type objtype reftype datatype needstage dim intprm delay interval'
  for i, name in _each(mjm, 'sensor'):
    sensor = spec.add_sensor(name=name)
    _copy(sensor, mjm, 'sensor', i, copied)
    if kind := _KINDS.get(mjm.sensor_objtype[i]):
      sensor.objname = _name(mjm, kind, mjm.sensor_objid[i])
    if kind := _KINDS.get(mjm.sensor_reftype[i]):
      sensor.refname = _name(mjm, kind, mjm.sensor_refid[i])


def _constraints(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> None:
  for i, name in _each(mjm, 'equality'):
    equality = spec.add_equality(name=name)
    _copy(equality, mjm, 'equality', i, 'type objtype')
    equality.data = mjm.eq_data[i, : len(equality.data)]
    kind = _COUPLED.get(mjm.eq_type[i]) or _KINDS[mjm.eq_objtype[i]]
    equality.name1 = _name(mjm, kind, mjm.eq_obj1id[i])
    equality.name2 = _name(mjm, kind, mjm.eq_obj2id[i])
  for geoms in zip(mjm.pair_geom1, mjm.pair_geom2, strict=True):
    first, second = (_name(mjm, 'geom', geom) for geom in geoms)
    spec.add_pair(geomname1=first, geomname2=second)
  for signature in mjm.exclude_signature.astype(np.uint32).tolist():
    first, second = (_name(mjm, 'body', i) for i in divmod(signature, 1 << 16))
    spec.add_exclude(bodyname1=first, bodyname2=second)
