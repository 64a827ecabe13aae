"""Refuses installed packages that do not fit the Python which will run them."""

_TOOLCHAIN = "@rules_python//python/cc:toolchain_type"

_MISMATCH = """\
mujoco_parity's locked packages were installed for Python {installed}, but your \
toolchain is Python {running}. Supply the packages from your own pip hub, with \
the `packages` attribute or --@mujoco_parity//:packages=LABEL, or name a Python \
{running} in --repo_env=MUJOCO_PARITY_PYTHON=PATH."""

def _python_version_check_impl(ctx):
    version = ctx.toolchains[_TOOLCHAIN].py_cc_toolchain.python_version
    running = ".".join(version.split(".")[:2])
    if running != ctx.attr.installed_for:
        fail(_MISMATCH.format(installed = ctx.attr.installed_for, running = running))
    return []

python_version_check = rule(
    implementation = _python_version_check_impl,
    attrs = {"installed_for": attr.string(mandatory = True, doc = "Such as 3.11.")},
    toolchains = [_TOOLCHAIN],
)
