"""The true parameters of contacts, and the true constraint rows of a state.

A row's Jacobian is the finite difference of what the row constrains. Its D and
aref follow MuJoCo's documented model of soft constraints.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import motion as motion_lib
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import batch
from mujoco_parity.core import layouts

EQUALITY, DOF_FRICTION, TENDON_FRICTION, JOINT_LIMIT, TENDON_LIMIT = (
  int(getattr(mujoco.mjtConstraint, f'mjCNSTR_{name}'))
  for name in (
    'EQUALITY FRICTION_DOF FRICTION_TENDON LIMIT_JOINT LIMIT_TENDON'
  ).split()
)
FRICTIONLESS, PYRAMIDAL, ELLIPTIC = batch.CONTACT_ROWS
_EQ = mujoco.mjtEq
_TINY = mujoco.mjMINVAL


class Constraint(NamedTuple):
  """The rows of one constraint; each array has an entry for each row.

  Attributes:
    kind: its mjtConstraint.
    id: its element; for a contact, its place in the table of contacts.
    J: (rows, dofs).
    pos: the violation, with the margin taken off.
    friction: of an elliptic contact, for each row but the first.
  """

  kind: int
  id: int
  J: np.ndarray
  pos: np.ndarray
  D: np.ndarray
  aref: np.ndarray
  frictionloss: np.ndarray
  friction: np.ndarray | None = None

  @property
  def keys(self) -> np.ndarray:
    """The rows' keys in a record."""
    first = batch.row_keys(np.array(self.kind), np.array(self.id))
    return first + np.arange(len(self.J))


def parameters(given: Inputs, geoms: np.ndarray) -> dict[str, np.ndarray]:
  """Returns what a contact of two geoms takes from the model."""
  given.require_none('OVERRIDE', 'opt.solmix', 'opt.fricmix')
  mjm = given.mjm
  if geoms.max() >= mjm.ngeom:
    raise UnknownError('the contacts of a flex')
  names = ('dim', 'margin', 'friction', 'solref', 'solreffriction', 'solimp')
  listed = np.isin(mjm.pair_geom1, geoms) & np.isin(mjm.pair_geom2, geoms)
  if listed.sum() > 1:
    raise UnknownError('two <pair>s of the same geoms')
  if listed.any():
    found = {n: getattr(mjm, f'pair_{n}')[listed.argmax()] for n in names}
  else:
    priority = mjm.geom_priority[geoms]
    ruling = geoms[priority == priority.max()]
    shares = np.ones(len(ruling))
    if hasattr(mjm, 'geom_solmix') and mjm.geom_solmix[ruling].any():
      shares = mjm.geom_solmix[ruling]
    shares, solref = shares / shares.sum(), mjm.geom_solref[ruling]
    found = {
      'dim': mjm.geom_condim[ruling].max(),
      'margin': mjm.geom_margin[geoms].sum(),
      'friction': mjm.geom_friction[ruling].max(axis=0)[[0, 0, 1, 2, 2]],
      'solref': shares @ solref if solref[:, 0].min() > 0 else solref.min(0),
      'solreffriction': np.zeros(2),
      'solimp': shares @ mjm.geom_solimp[ruling],
    }
  found['friction'] = np.fmax(found['friction'], mujoco.mjMINMU)
  found['includemargin'] = found.pop('margin')
  return {name: np.atleast_1d(each) for name, each in found.items()}


def _impedance(solimp: np.ndarray, violation: float) -> tuple[float, float]:
  """Returns the impedance at a violation, and its value far away."""
  near, far, middle = solimp[[0, 1, 3]].clip(mujoco.mjMINIMP, mujoco.mjMAXIMP)
  width, power = solimp[2], max(solimp[4], 1)
  if width <= _TINY:
    return (near + far) / 2, far
  share = min(abs(violation) / width, 1)
  if share < middle:
    rise = middle * (share / middle) ** power
  else:
    rise = 1 - (1 - middle) * ((1 - share) / (1 - middle)) ** power
  return near + rise * (far - near), far


def _soft(
  given: Inputs,
  kind: int,
  index: int,
  jacobian: np.ndarray,
  pos: np.ndarray | float,
  weight: np.ndarray | float,
  solref: np.ndarray,
  solimp: np.ndarray,
) -> Constraint:
  """Returns rows that share one impedance; `weight` is their inverse mass."""
  jacobian = np.atleast_2d(jacobian)
  each = np.ones(len(jacobian))
  impedance, far = _impedance(solimp, float(np.linalg.norm(pos)))
  if (solref[0] > 0) != (solref[1] > 0):
    raise UnknownError('a solref of mixed signs')
  stiffness, damping = -solref
  if solref[0] > 0:
    least = 2 * given.mjm.opt.timestep * given.allows('REFSAFE')
    time = max(solref[0], least)
    stiffness, damping = (time * solref[1]) ** -2, 2 / time
  aref = -damping / far * jacobian @ given.state['qvel']
  aref -= stiffness / far**2 * impedance * pos
  softness = np.fmax((1 - impedance) / impedance * weight * each, _TINY)
  return Constraint(
    kind, index, jacobian, pos * each, 1 / softness, aref, 0 * each
  )


def _attachment(given: Inputs, index: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns a connect's or a weld's violation, and its inverse masses."""
  mjm, motion, data = given.mjm, given.motion, given.mjm.eq_data[index]
  ids = np.array([mjm.eq_obj1id[index], mjm.eq_obj2id[index]])
  is_weld = mjm.eq_type[index] == int(_EQ.mjEQ_WELD)
  if mjm.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_SITE):
    one, other = map(motion.of('site').take, ids)
    ids = mjm.site_bodyid[ids]
  else:
    one, other = map(motion.bodies.take, ids)
    if is_weld:
      one, other = one.carrying(data[3:6], data[6:10]), other.carrying(data[:3])
    else:
      one, other = one.carrying(data[:3]), other.carrying(data[3:6])
  weights = np.repeat(mjm.body_invweight0[ids].sum(axis=0), 3)
  if not is_weld:
    return one.pos - other.pos, weights[:3]
  turn = layouts.product(motion_lib.inverse(other.quat), one.quat)
  return np.hstack([one.pos - other.pos, data[10] * turn[:, 1:]]), weights


def _coupling(given: Inputs, index: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the same for an equality of joints or of tendons."""
  mjm = given.mjm
  if mjm.eq_type[index] == int(_EQ.mjEQ_JOINT):
    travel = (given.motion.qpos - mjm.qpos0)[:, mjm.jnt_qposadr]
    weights = mjm.dof_invweight0[mjm.jnt_dofadr]
  else:
    travel = mechanics.agreed_tendon_lengths(given) - mjm.tendon_length0
    weights = mjm.tendon_invweight0
  one, other = mjm.eq_obj1id[index], mjm.eq_obj2id[index]
  wanted = np.polyval(
    mjm.eq_data[index, 4::-1], travel[:, other] * (other >= 0)
  )
  weight = weights[one] + weights[other] * (other >= 0)
  return (travel[:, one] - wanted)[:, None], weight


def _equalities(given: Inputs) -> Iterator[Constraint]:
  mjm, motion = given.mjm, given.motion
  for index in np.flatnonzero(given.state.get('eq_active', ())).tolist():
    if mjm.eq_type[index] > int(_EQ.mjEQ_TENDON):
      raise UnknownError('the equalities of a flex')
    attaches = mjm.eq_type[index] <= int(_EQ.mjEQ_WELD)
    pos, weight = (_attachment if attaches else _coupling)(given, index)
    soft = mjm.eq_solref[index], mjm.eq_solimp[index]
    jacobian = motion.slopes(pos).T
    rows = _soft(given, EQUALITY, index, jacobian, pos[0], weight, *soft)
    # only these take the path's curvature into account
    yield rows._replace(aref=rows.aref - attaches * motion.curve(pos))


def _friction_losses(given: Inputs) -> Iterator[Constraint]:
  mjm = given.mjm
  for kind, owner, end, levers in (
    (DOF_FRICTION, 'dof', '', np.eye(mjm.nv)),
    (TENDON_FRICTION, 'tendon', '_fri', given.jacobian('ten_J', mjm.ntendon)),
  ):
    losses, weights, solref, solimp = (
      getattr(mjm, f'{owner}_{name}')
      for name in ('frictionloss', 'invweight0', f'solref{end}', f'solimp{end}')
    )
    for at in np.flatnonzero(losses).tolist():
      soft = weights[at], solref[at], solimp[at]
      rows = _soft(given, kind, at, levers[at], 0, *soft)
      yield rows._replace(frictionloss=losses[at : at + 1])


def _limits(given: Inputs) -> Iterator[Constraint]:
  mjm, motion = given.mjm, given.motion

  def passed(
    kind: int, at: int, rooms: np.ndarray, *soft: np.ndarray
  ) -> Iterator[Constraint]:
    """Takes the room to each end of a range, in each configuration."""
    found = [
      _soft(given, kind, at, motion.slopes(room), room[0], *soft)
      for room in rooms
      if room[0] < 0
    ]
    if found:
      columns = list(zip(*found, strict=True))[2:-1]
      yield Constraint(kind, at, *map(np.concatenate, columns))

  for at in np.flatnonzero(mjm.jnt_limited).tolist():
    own, (low, high) = motion.qpos[:, mjm.jnt_qposadr[at] :], mjm.jnt_range[at]
    rooms = np.array([own[:, 0] - low, high - own[:, 0]])
    if mjm.jnt_type[at] == motion_lib.BALL:
      angle = np.linalg.norm(motion_lib.rotation_vector(own[:, :4]), axis=1)
      rooms = max(low, high) - angle[None]
    soft = mjm.jnt_solref[at], mjm.jnt_solimp[at]
    weight = mjm.dof_invweight0[mjm.jnt_dofadr[at]]
    yield from passed(
      JOINT_LIMIT, at, rooms - mjm.jnt_margin[at], weight, *soft
    )
  if mjm.tendon_limited.any():
    lengths = mechanics.agreed_tendon_lengths(given)
  for at in np.flatnonzero(mjm.tendon_limited).tolist():
    low, high = mjm.tendon_range[at]
    rooms = np.array([lengths[:, at] - low, high - lengths[:, at]])
    rooms -= mjm.tendon_margin[at]
    soft = mjm.tendon_solref_lim[at], mjm.tendon_solimp_lim[at]
    yield from passed(TENDON_LIMIT, at, rooms, mjm.tendon_invweight0[at], *soft)


def _contact(given: Inputs, index: int, row: np.ndarray) -> Constraint:
  mjm, motion = given.mjm, given.motion
  own = {name: row[columns] for name, columns in batch.CONTACT.items()}
  if own['geom'].max() >= mjm.ngeom:
    raise UnknownError('the contacts of a flex')
  bodies, dim = mjm.geom_bodyid[own['geom'].astype(int)], int(own['dim'][0])
  linear, spin = np.split(motion.jacobians[:, bodies], 2, axis=2)
  linear = linear + np.cross(spin, own['pos'] - motion.inertial.pos[0, bodies])
  frame, friction = own['frame'].reshape(3, 3), own['friction'][: dim - 1]
  jacobian = np.vstack([frame @ (j[:, 1] - j[:, 0]).T for j in (linear, spin)])
  normal, others = jacobian[0], jacobian[1:dim]
  pos = own['dist'][0] - own['includemargin'][0]
  weight = mjm.body_invweight0[bodies, 0].sum()

  def soft(
    kind: int, rows: np.ndarray, scale: float = 1, solref: str = 'solref'
  ) -> Constraint:
    stiff = own[solref] if own[solref].any() else own['solref']
    pushes = solref == 'solref'
    return _soft(
      given,
      kind,
      index,
      rows,
      pos * pushes,
      weight * scale,
      stiff,
      own['solimp'],
    )

  if dim == 1:
    return soft(FRICTIONLESS, normal)
  if mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL:
    edges = np.kron(friction[:, None] * others, [[1], [-1]]) + normal
    square = friction[0] ** 2
    return soft(PYRAMIDAL, edges, 2 * square * (1 + square) / mjm.opt.impratio)
  first = soft(ELLIPTIC, normal)
  rest = soft(ELLIPTIC, others, solref='solreffriction')
  stiffer = mjm.opt.impratio * (friction / friction[0]) ** 2
  return first._replace(
    J=jacobian[:dim],
    pos=np.append(first.pos, rest.pos),
    D=first.D * np.append(1, stiffer),
    aref=np.append(first.aref, rest.aref),
    frictionloss=np.zeros(dim),
    friction=friction,
  )


def of(given: Inputs) -> list[Constraint]:
  """Returns a state's constraints, given an engine's contacts."""
  given.require_none(
    *'ncap geom_adhesion pair_adhesion geom_surfacevel'.split(),
    *'OVERRIDE DIAGEXACT SPECULATIVE IPC'.split(),
  )
  if given.contacts is None:
    raise UnknownError('a record without contacts')
  found: list[Constraint] = []
  for flag, make in (
    ('EQUALITY', _equalities),
    ('FRICTIONLOSS', _friction_losses),
    ('LIMIT', _limits),
  ):
    found += make(given) if given.allows('CONSTRAINT', flag) else ()
  return found + [
    _contact(given, index, row)
    for index, row in enumerate(given.contacts)
    if row[batch.DIST] < row[batch.MARGIN]
  ]
