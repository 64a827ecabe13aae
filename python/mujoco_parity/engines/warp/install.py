"""What MJWarp needs installed."""

from mujoco_parity.engines import installs

# This MJWarp sets no upper bound on Warp, and a newer one cannot compile it.
NEEDS_OLD_WARP = (3, 10)
OLD_WARP = 'warp-lang==1.14.0'
_PATCH_RELEASES = ((4, 0, 1),)


class Package(installs.Package):
  name, module = 'mujoco-warp', 'mujoco_warp'
  paired = True
  uses = ('warp-lang',)

  def requirements(self, version: installs.Version) -> list[str]:
    if version in _PATCH_RELEASES:
      return [f'{self.name}=={installs.text(version)}']
    old = [OLD_WARP] if version[:2] == NEEDS_OLD_WARP else []
    return super().requirements(version) + old


class Needs(installs.Needs):
  packages = (Package(),)
