"""Installs from conda-forge with py-rattler: conda_install.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def _install(prefix, specs):
  records = await rattler.solve(
    ['conda-forge'], specs, virtual_packages=rattler.VirtualPackage.detect()
  )
  await rattler.install(records, prefix, show_progress=False)


if __name__ == '__main__':
  asyncio.run(_install(sys.argv[1], sys.argv[2:]))
  # rattler's threads can outlive the interpreter's teardown
  os._exit(0)
