"""What Newton's solvers need installed."""

from mujoco_parity.engines import installs
from mujoco_parity.engines.warp import install as warp

# the only Newton that was tried, and the only MuJoCo that its SolverMuJoCo runs
_NEWTON = 'newton==1.9.0'
MUJOCO_SERIES = (4, 1)
ELSEWHERE = (
  f'in another environment run: pip install {_NEWTON} mujoco-core==4.1.0 '
  'mujoco-warp==4.1.0'
)


class Package(installs.Package):
  name = module = 'newton'

  def requirements(self, version: installs.Version) -> list[str]:
    return [_NEWTON]


class Needs(installs.Needs):
  packages = (Package(), warp.Package())

  def elsewhere(self, version: installs.Version) -> str | None:
    if version[:2] != warp.NEEDS_OLD_WARP:
      return None
    return f'Newton needs a newer Warp than MJWarp 3.10 can use; {ELSEWHERE}'


class MujocoNeeds(Needs):
  def elsewhere(self, version: installs.Version) -> str | None:
    return None if version[:2] == MUJOCO_SERIES else ELSEWHERE
