"""How MJX's colliders depart from MuJoCo's."""

from mujoco_parity.engines import colliders
from mujoco_parity.engines.colliders import Way

WAYS: colliders.Ways = dict.fromkeys((
  Way.BOX_SKIN,
  Way.MESH_SKIN,
  Way.WORLD_TANGENT,
  Way.SHORT_SPHERE_PROJECTION,
  Way.SHORT_CAPSULE_PROJECTION,
  Way.PARALLEL_CAPSULES,
  Way.CAPSULE_ON_FACE,
  Way.CONTACT_LIMITS,
))  # fmt: skip
