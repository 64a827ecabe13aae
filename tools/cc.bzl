"""Builds and tests the C++ over each MuJoCo."""

load("@engine_traits//:traits.bzl", "HAS_PRECISION_FLAG")
load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_test.bzl", "cc_test")

# Set here, not in .bazelrc, so that they hold in another root module too.
COPTS = [
    "-O3",
    "-Wall",
    "-ffp-contract=off",
    "-fvisibility=hidden",
    "-std=c++17",
]

# Only a transition may name the flag: unlike a config_setting, it can set one
# that is private to its module.
_FLAG = str(Label("@mujoco//:single_precision"))
_COPT = "//command_line_option:copt"
_MODE = "//command_line_option:compilation_mode"

# For a MuJoCo without the flag. It passes mjtNum for libccd's ccd_real_t, so
# the two change together.
_SINGLE_COPTS = ["-DmjUSESINGLE", "-UCCD_DOUBLE", "-DCCD_SINGLE"]

def _precision_impl(settings, attr):
    # Optimized in every mode: a check runs the engine for each state, and a
    # baseline's bits must not depend on --compilation_mode.
    if HAS_PRECISION_FLAG:
        return {_MODE: "opt", _FLAG: attr.single_precision}
    return {_MODE: "opt", _COPT: settings[_COPT] + (_SINGLE_COPTS if attr.single_precision else [])}

_precision = transition(
    implementation = _precision_impl,
    inputs = [_COPT],
    outputs = [_MODE, _FLAG if HAS_PRECISION_FLAG else _COPT],
)

def _with_precision_impl(ctx):
    ctx.actions.symlink(output = ctx.outputs.out, target_file = ctx.file.src)
    return DefaultInfo(runfiles = ctx.runfiles([ctx.outputs.out]))

with_precision = rule(
    implementation = _with_precision_impl,
    doc = "Builds `src` with @mujoco at a fixed precision, and names it `out`.",
    attrs = {
        "out": attr.output(mandatory = True),
        "single_precision": attr.bool(),
        "src": attr.label(allow_single_file = True, cfg = _precision),
    },
)

def _precision_test_impl(ctx):
    test = ctx.attr.test[0][DefaultInfo]
    ctx.actions.symlink(
        output = ctx.outputs.executable,
        target_file = test.files_to_run.executable,
        is_executable = True,
    )
    return DefaultInfo(runfiles = test.default_runfiles)

_precision_test = rule(
    implementation = _precision_test_impl,
    attrs = {
        "single_precision": attr.bool(),
        "test": attr.label(cfg = _precision),
    },
    test = True,
)

def engine_tests(name, srcs, source_deps, wheel_deps):
    """Declares the googletest tests `name`_f32, `name`_f64 and `name`_wheel.

    Args:
      name: of the test_suite that holds all three.
      srcs: the test's sources.
      source_deps: what it tests, built over @mujoco.
      wheel_deps: the same, built over the wheel's library.
    """
    gtest = [Label("@googletest//:gtest_main")]
    cc_binary(
        name = name + "_binary",
        testonly = True,
        srcs = srcs,
        copts = COPTS,
        tags = ["manual"],
        deps = source_deps + gtest,
    )
    for variant in ("f32", "f64"):
        _precision_test(
            name = "{}_{}".format(name, variant),
            size = "small",
            single_precision = variant == "f32",
            test = name + "_binary",
        )
    cc_test(
        name = name + "_wheel",
        size = "small",
        srcs = srcs,
        copts = COPTS,
        linkstatic = True,
        deps = wheel_deps + gtest,
    )
    native.test_suite(name = name, tests = [name + s for s in ("_f32", "_f64", "_wheel")])

def python_extension(name, srcs, variant, deps, shared_library = None, **kwargs):
    """Declares a pybind11 module that can share a process with its other builds.

    Args:
      name: of the shared object.
      srcs: the bindings.
      variant: a word that, with the precision, tells the builds apart.
      deps: linked statically.
      shared_library: linked by soname alone, with no search path, so that the
        module loads only into a process that already holds that library.
      **kwargs: passed to the cc_binary.
    """
    script = Label(":exports.lds")
    libraries = [shared_library] if shared_library else []
    cc_binary(
        name = name,
        srcs = srcs,
        additional_linker_inputs = [script] + libraries,
        copts = COPTS,
        features = ["-supports_start_end_lib"],  # bfd has no --start-lib
        linkopts = ["$(location {})".format(library) for library in libraries] + [
            # Without it, one precision can bind to the other's mj_* symbols.
            "-Wl,--version-script=$(location {})".format(script),
            # Loads on machines whose libstdc++ is older than the builder's.
            "-l:libstdc++.a",
            # gold keeps the imports of code that it discards, and one of
            # libstdc++'s needs the newest glibc.
            "-fuse-ld=bfd",
        ],
        linkshared = True,
        local_defines = ["MUJOCO_PARITY_VARIANT='\"{}\"'".format(variant)],
        tags = ["manual"],
        deps = deps + [Label("@pybind11")],
        **kwargs
    )

def _build_test_impl(ctx):
    ctx.actions.write(ctx.outputs.executable, "#!/bin/sh\n", is_executable = True)
    return DefaultInfo(runfiles = ctx.runfiles(ctx.files.targets))

build_test = rule(
    implementation = _build_test_impl,
    doc = "Passes if `targets` build.",
    attrs = {"targets": attr.label_list()},
    test = True,
)
