"""Builds one world of a Newton model from the compiled model."""

from collections.abc import Iterator
import itertools
from typing import Any

import mujoco
import newton
import numpy as np
import warp as wp

from mujoco_parity.core import layouts
from mujoco_parity.engines import tree

_JOINT = mujoco.mjtJoint
_GEOM = mujoco.mjtGeom
_SHAPES = {
  int(_GEOM.mjGEOM_PLANE): newton.GeoType.PLANE,
  int(_GEOM.mjGEOM_SPHERE): newton.GeoType.SPHERE,
  int(_GEOM.mjGEOM_CAPSULE): newton.GeoType.CAPSULE,
  int(_GEOM.mjGEOM_ELLIPSOID): newton.GeoType.ELLIPSOID,
  int(_GEOM.mjGEOM_CYLINDER): newton.GeoType.CYLINDER,
  int(_GEOM.mjGEOM_BOX): newton.GeoType.BOX,
  int(_GEOM.mjGEOM_MESH): newton.GeoType.CONVEX_MESH,
}
# the mass of a link between two joints of one body; SolverMuJoCo refuses zero
_NO_MASS = 1e-12
_RAW_SOLREF = 1  # a solref_mode: pass the numbers on as they are


def colliding(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the geoms that can collide."""
  on = tree.enabled(mjm, 'CONSTRAINT', 'CONTACT')
  return np.flatnonzero((mjm.geom_contype | mjm.geom_conaffinity) * on)


def limited(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns which joints have limits that are enabled."""
  return (mjm.jnt_limited != 0) & tree.enabled(mjm, 'CONSTRAINT', 'LIMIT')


def friction(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns each dof's frictionloss, or 0 if that is disabled."""
  return mjm.dof_frictionloss * tree.enabled(mjm, 'CONSTRAINT', 'FRICTIONLOSS')


def scalar(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns which joints are hinges or slides."""
  return mjm.jnt_type >= int(_JOINT.mjJNT_SLIDE)


def refuse(name: str, mjm: mujoco.MjModel) -> None:
  """Raises InconclusiveError for a model that `build` cannot reproduce."""
  geoms, others = colliding(mjm), ~scalar(mjm)
  roots = mjm.body_rootid[mjm.geom_bodyid[geoms]]
  free = mjm.jnt_type[mjm.dof_jntid] == _JOINT.mjJNT_FREE
  rows = tree.enabled(mjm, 'CONSTRAINT')
  features = {
    'equalities': mjm.neq * tree.enabled(mjm, 'CONSTRAINT', 'EQUALITY'),
    'tendon limits': mjm.tendon_limited * rows * tree.enabled(mjm, 'LIMIT'),
    'tendon friction': mjm.tendon_frictionloss
    * (rows and tree.enabled(mjm, 'FRICTIONLOSS')),
    'limits of ball joints': limited(mjm) & others,
    'friction in ball or free joints': friction(mjm) * others[mjm.dof_jntid],
    'armature or damping in free joints': free
    * (mjm.dof_armature + mjm.dof_damping),
    'explicit contact pairs': mjm.npair * rows * tree.enabled(mjm, 'CONTACT'),
    'height fields or SDFs': ~np.isin(mjm.geom_type[geoms], list(_SHAPES)),
    'mocap bodies that collide': mjm.body_mocapid[roots] >= 0,
  }
  tree.refuse(name, mjm, features)


def build(
  mjm: mujoco.MjModel, links: tree.Tree, solver: Any, gap: float | None
) -> newton.ModelBuilder:
  """Returns one world.

  Args:
    mjm: the model.
    links: its tree.
    solver: the class of the solver, for the attributes that only it reads.
    gap: how far from a shape contacts are found; None for the model's own.
  """
  builder = newton.ModelBuilder(gravity=wp.vec3(*tree.gravity(mjm)))
  solver.register_custom_attributes(builder)
  roots = []
  for index, link in enumerate(links.links):
    mass, center, inertia = _NO_MASS, np.zeros(3), _NO_MASS * np.eye(3)
    if link.body is not None and mjm.body_mass[link.body]:
      mass, center, inertia = links.inertia(link.body)
    builder.add_link(
      mass=mass,
      com=wp.vec3(*center),
      inertia=wp.mat33(*inertia.ravel()),
      lock_inertia=True,
    )
    _add_joint(builder, mjm, link, index)
    if link.parent == tree.WORLD:
      roots.append(index)
  for first, end in itertools.pairwise([*roots, len(links.links)]):
    builder.add_articulation(list(range(first, end)))

  geoms = colliding(mjm)
  for geom in geoms:
    _add_shape(builder, mjm, links, geom, gap)
  for pair in _filtered(mjm, geoms):
    builder.add_shape_collision_filter_pair(*pair)
  return builder


def _transform(matrix: np.ndarray) -> wp.transform:
  w, x, y, z = layouts.quaternions(matrix[:3, :3].reshape(1, 9))[0]
  return wp.transform(wp.vec3(*matrix[:3, 3]), wp.quat(x, y, z, w))


def _known(builder: newton.ModelBuilder, **values: Any) -> dict[str, Any]:
  """Returns the given MuJoCo parameters that the solver has attributes for."""
  named = {f'mujoco:{k}': np.asarray(v).tolist() for k, v in values.items()}
  return {
    name: builder.custom_attributes[name].dtype(*np.atleast_1d(value).tolist())
    for name, value in named.items()
    if name in builder.custom_attributes
  }


def _add_joint(
  builder: newton.ModelBuilder, mjm: mujoco.MjModel, link: tree.Link, child: int
) -> None:
  joint = link.joint
  ends = {
    'parent': link.parent,
    'child': child,
    'parent_xform': _transform(link.placement),
    'collision_filter_parent': False,
  }
  if joint is None:
    builder.add_joint_fixed(**ends)
    return
  kind, dof, at = (
    each[joint] for each in (mjm.jnt_type, mjm.jnt_dofadr, mjm.jnt_qposadr)
  )
  if kind == _JOINT.mjJNT_FREE:
    builder.add_joint_free(**ends)
    return
  ends['armature'] = float(mjm.dof_armature[dof])
  ends['damping'] = float(mjm.dof_damping[dof] * tree.enabled(mjm, 'DAMPER'))
  if kind == _JOINT.mjJNT_BALL:
    builder.add_joint_ball(**ends)
    return

  lower, upper = -np.inf, np.inf
  if limited(mjm)[joint]:
    lower, upper = mjm.jnt_range[joint] - mjm.qpos0[at]
  hinge = kind == _JOINT.mjJNT_HINGE
  (builder.add_joint_revolute if hinge else builder.add_joint_prismatic)(
    **ends,
    axis=wp.vec3(*mjm.jnt_axis[joint]),
    stiffness=float(mjm.jnt_stiffness[joint] * tree.enabled(mjm, 'SPRING')),
    rest_q=float(mjm.qpos_spring[at] - mjm.qpos0[at]),
    limit_lower=float(lower),
    limit_upper=float(upper),
    friction=float(friction(mjm)[dof]),
    actuator_mode=newton.JointTargetMode.NONE,
    custom_attributes=_known(
      builder,
      limit_margin=mjm.jnt_margin[joint],
      solreflimit=mjm.jnt_solref[joint],
      solreflimit_mode=_RAW_SOLREF,
      solimplimit=mjm.jnt_solimp[joint],
      solreffriction=mjm.dof_solref[dof],
      solimpfriction=mjm.dof_solimp[dof],
    ),
  )


def _add_shape(
  builder: newton.ModelBuilder,
  mjm: mujoco.MjModel,
  links: tree.Tree,
  geom: int,
  gap: float | None,
) -> None:
  body, kind = mjm.geom_bodyid[geom], mjm.geom_type[geom]
  at = links.offset[body] @ tree.pose(mjm.geom_pos[geom], mjm.geom_quat[geom])
  scale, source = mjm.geom_size[geom], None
  if kind == _GEOM.mjGEOM_PLANE:
    scale = np.zeros(3)  # endless
  elif kind == _GEOM.mjGEOM_MESH:
    mesh = mjm.geom_dataid[geom]
    points = mjm.mesh_vert[mjm.mesh_vertadr[mesh] :][: mjm.mesh_vertnum[mesh]]
    faces = mjm.mesh_face[mjm.mesh_faceadr[mesh] :][: mjm.mesh_facenum[mesh]]
    scale = np.ones(3)
    source = newton.Mesh(points, faces.ravel(), compute_inertia=False)
  sliding, torsional, rolling = mjm.geom_friction[geom].tolist()
  builder.add_shape(
    body=int(links.carrier[body]),
    type=_SHAPES[kind],
    xform=_transform(at),
    scale=tuple(scale.tolist()),
    src=source,
    cfg=newton.ModelBuilder.ShapeConfig(
      density=0,
      mu=sliding,
      mu_torsional=torsional,
      mu_rolling=rolling,
      margin=float(mjm.geom_margin[geom]),
      gap=float(mjm.geom_gap[geom]) if gap is None else gap,
      collision_filter_parent=False,
    ),
    custom_attributes=_known(
      builder,
      condim=mjm.geom_condim[geom],
      geom_priority=mjm.geom_priority[geom],
      geom_solimp=mjm.geom_solimp[geom],
      geom_solmix=getattr(mjm, 'geom_solmix', np.ones(mjm.ngeom))[geom],
      solref=mjm.geom_solref[geom],
      solref_mode=_RAW_SOLREF,
    ),
  )


def _filtered(mjm: mujoco.MjModel, geoms: np.ndarray) -> Iterator[list[int]]:
  """Yields the pairs of shapes that MuJoCo never collides."""
  body = mjm.geom_bodyid[geoms]
  weld = mjm.body_weldid[body]
  parent = mjm.body_weldid[mjm.body_parentid[weld]]
  masks = mjm.geom_contype[geoms, None] & mjm.geom_conaffinity[geoms] != 0
  barred = weld[:, None] == weld
  barred |= np.isin((body[:, None] << 16) + body, mjm.exclude_signature)
  if tree.enabled(mjm, 'FILTERPARENT'):
    barred |= (parent[:, None] == weld) & (weld != 0)
  barred = barred | barred.T | ~(masks | masks.T)
  yield from np.argwhere(np.triu(barred, 1)).tolist()
