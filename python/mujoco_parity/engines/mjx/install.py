"""What MJX needs installed."""

from mujoco_parity.engines import installs


class Package(installs.Package):
  name, module = 'mujoco-mjx', 'mujoco.mjx'
  paired = True
  uses = ('jax',)


class Needs(installs.Needs):
  packages: tuple[installs.Package, ...] = (Package(),)

  def elsewhere(self, version: installs.Version) -> str | None:
    if version[:2] != (4, 0):
      return None
    return (
      'mujoco-mjx has no release for MuJoCo 4.0; in another environment run: '
      'pip install mujoco-mjx==4.1.0 mujoco-core==4.1.0'
    )
