"""Runs the command line."""

from mujoco_parity.cli import main

if __name__ == '__main__':
  main.main()
