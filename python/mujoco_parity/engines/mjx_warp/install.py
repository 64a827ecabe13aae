"""What MJX needs installed to run on Warp. It brings its own MJWarp."""

from mujoco_parity.engines import installs
from mujoco_parity.engines.mjx import install as mjx_install


class _Warp(installs.Package):
  name, module = 'warp-lang', 'warp'

  def requirements(self, version: installs.Version) -> list[str]:
    # each release of MJX pins the one Warp that its wrapper works with
    mjx = mjx_install.Package()
    return [
      each.replace(mjx.name, f'{mjx.name}[warp]')
      for each in mjx.requirements(version)
    ]


class Needs(mjx_install.Needs):
  packages = (mjx_install.Package(), _Warp())
