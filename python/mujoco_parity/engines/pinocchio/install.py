"""What Pinocchio needs installed."""

from mujoco_parity.engines import installs


class Package(installs.Package):
  name, module = 'pin', 'pinocchio'


class Needs(installs.Needs):
  packages = (Package(),)
