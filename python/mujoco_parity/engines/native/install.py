"""What the float32 build needs: an install that was built with it."""

from mujoco_parity import errors
from mujoco_parity.engines import installs
from mujoco_parity.engines.reference import native


class Needs(installs.Needs):
  def require(self, backend: str) -> None:
    if not native.version():
      raise errors.InputError(native.MISSING)
