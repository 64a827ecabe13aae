"""What MJX needs installed to run on Warp. It brings its own MJWarp."""

from mujoco_parity.engines import installs
from mujoco_parity.engines.mjx import install as mjx_install
from mujoco_parity.engines.warp import install as warp_install


class _Warp(installs.Package):
  name, module = 'warp-lang', 'warp'

  def requirements(self, version: installs.Version) -> list[str]:
    old = version[:2] == warp_install.NEEDS_OLD_WARP
    return [warp_install.OLD_WARP if old else self.name]


class Needs(mjx_install.Needs):
  packages = (mjx_install.Package(), _Warp())
