"""How MJWarp's colliders depart from MuJoCo's, by each release's source."""

from mujoco_parity.engines import colliders
from mujoco_parity.engines.colliders import Way

WAYS: colliders.Ways = {
  Way.ALL_BOX_CORNERS: None,
  Way.MESH_SKIN: '3.16.0',
  Way.WORLD_TANGENT: '4.1.0',
  Way.SHORT_SPHERE_PROJECTION: '3.16.0',
  Way.PARALLEL_CAPSULES: '4.0.0',
  Way.PRISMS: None,
}
