"""Gives a compiled model's fields to a build of MuJoCo 3.10.0 or later.

The build may be of another version than the installed MuJoCo, which compiled
the model. A field that only one of the two has must be listed here; any other
is an error. What two versions compute differently from the same fields is not
known here: the float64 build then disagrees with the reference, and the float32
build is not used there.
"""

from collections.abc import Callable
import operator
import re
from typing import Any

import mujoco
import numpy as np

# Fields that only some versions have, grouped by the value that is equivalent
# to their absence. A build that lacks a field accepts only a model that has
# this value.
_NEUTRAL = {
  1: 'actuator_ctrlnum actuator_outnum geom_solmix',
  -1: """jnt_plasticadr site_dataid tendon_capadr tendon_plasticadr
    tendon_slipadr""",
  0: """actuator_ctrlspec cam_distortion flg_adhesion flg_surfacevel
    geom_adhesion geom_surfacevel jnt_springyield ncap nJtenslip nplastic
    opt.fricmix opt.solmix pair_adhesion tendon_capnum tendon_springyield
    tendon_tensionref wrap_capstan""",
}
_FLEX_SIZES = """
  nefm0dof nefm0L nefmCvert nflexcagevert nflexcell nflexevpair nJfv
""".split()

# Fields that only some versions have, and that follow from the others or serve
# only rendering. A build that lacks one loses nothing.
_DERIVED: dict[str, Callable[[mujoco.MjModel], Any]] = {
  'flg_gravcomp': lambda mjm: mjm.body_gravcomp.any(),
  'geom_castshadow': lambda _: 1,
  'light_softness': lambda _: 0,
  'nmeshdegmax': lambda mjm: mjm.mesh_polymapnum.max(initial=0),
  'npolygonmax': lambda mjm: mjm.mesh_polyvertnum.max(initial=0),
  'tendon_type': lambda mjm: (
    mjm.wrap_type[mjm.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
  ),
  'tex_contenttypeadr': lambda _: -1,
  # these only shorten the search for a mesh's farthest vertex
  'mesh_extrema': lambda _: 0,
  'mesh_hullvertadr': lambda _: -1,
  'nmeshhullblk': lambda _: 0,
  'nmeshhullvert': lambda _: 0,
}
# fields that no step reads, or that are empty in a build
_NOT_NEEDED = re.compile(r'signature|tex_data|mesh_hull(blk|edge_.*)')

_PLAIN_GAINS = [
  int(mujoco.mjtGain.mjGAIN_FIXED),
  int(mujoco.mjtGain.mjGAIN_AFFINE),
  int(mujoco.mjtGain.mjGAIN_MUSCLE),
]

# These have the last number of their enum, which grows with each new type.
_USER_TYPES = {
  'actuator_dyntype': mujoco.mjtDyn.mjDYN_USER,
  'actuator_gaintype': mujoco.mjtGain.mjGAIN_USER,
  'actuator_biastype': mujoco.mjtBias.mjBIAS_USER,
}


class Fields:
  """Gives each field by name, and remembers which were asked for."""

  def __init__(self, mjm: mujoco.MjModel, header_version: int) -> None:
    """Raises ValueError if a build of that version would misread the model."""
    self._mjm = mjm
    self._asked: set[str] = set()
    for name, user in _USER_TYPES.items():
      other_version = header_version != mujoco.mj_version()
      if other_version and int(user) in getattr(mjm, name):
        raise ValueError(f'versions number the {name} "user" differently')

    self._neutral: dict[str, Any] = {
      name: value for value, names in _NEUTRAL.items() for name in names.split()
    }
    # one control and one force for each actuator
    self._neutral |= dict.fromkeys(('nactuator', 'nout'), mjm.nu)
    self._neutral |= dict.fromkeys(
      ('actuator_ctrladr', 'actuator_outadr'), np.arange(mjm.nu)
    )
    if hasattr(mjm, 'actuator_ctrlspec'):
      # with these gains, actuator_ctrlspec only names the input
      plain = np.isin(mjm.actuator_gaintype, _PLAIN_GAINS)
      self._neutral['actuator_ctrlspec'] = mjm.actuator_ctrlspec * plain
    if not mjm.nflex:
      self._neutral |= dict.fromkeys(_FLEX_SIZES, 0)

  def __call__(self, name: str, count: int) -> np.ndarray | None:
    """Returns a field that should have `count` values, or None if unknown."""
    self._asked.add(name)
    if name == 'ntexdata':
      # pixels can be most of a model
      return np.zeros(1)
    if name == 'eq_data':
      return _equality_data(self._mjm, count)
    if (values := _read(self._mjm, name)) is not None:
      return values
    if name in _DERIVED:
      return np.full(count, _DERIVED[name](self._mjm))
    if name in self._neutral:
      return np.full(count, self._neutral[name])
    return None

  def require_all_copied(self) -> None:
    """Raises ValueError if the build left out a field that has an effect."""
    options = [f'opt.{name}' for name in dir(self._mjm.opt)]
    for name in sorted({*dir(self._mjm), *options} - self._asked - {*_DERIVED}):
      if name.startswith(('_', 'opt._')) or _NOT_NEEDED.fullmatch(name):
        continue
      values = _read(self._mjm, name)
      if values is None or not values.size:
        continue
      if not np.array_equiv(values, self._neutral.get(name, np.nan)):
        raise ValueError(f'it has no field {name}')


def _read(mjm: mujoco.MjModel, name: str) -> np.ndarray | None:
  """Returns the numbers of a field, by its name in C, if the model has it."""
  try:
    value = operator.attrgetter(name.replace('.global.', '.global_.'))(mjm)
  except AttributeError:
    return None
  if isinstance(value, bytes):
    return np.frombuffer(value, np.uint8)
  if isinstance(value, int | float | np.ndarray | np.generic):
    return np.asarray(value)
  return None


def _equality_data(mjm: mujoco.MjModel, count: int) -> np.ndarray:
  """Fits eq_data to the build's number of columns.

  From 3.17.0 a row has one more number, which only mj_setConst reads.
  """
  columns = count // mjm.neq
  return np.pad(mjm.eq_data, ((0, 0), (0, 1)))[:, :columns]
