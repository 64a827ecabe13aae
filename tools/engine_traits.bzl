"""Finds out how the root module's MuJoCo is switched to float32."""

def _engine_traits_impl(rctx):
    # A transition that names a missing flag is an error, and no BUILD file can
    # ask whether another module has a target. So read that module's file.
    folder = rctx.path(Label("@mujoco//:MODULE.bazel")).dirname
    has_flag = False
    for name in ("BUILD.bazel", "BUILD"):
        path = folder.get_child(name)
        rctx.watch(path)
        if path.exists and 'name="single_precision"' in rctx.read(path).replace(" ", ""):
            has_flag = True
    rctx.file("traits.bzl", "HAS_PRECISION_FLAG = {}\n".format(has_flag), executable = False)
    rctx.file("BUILD.bazel", executable = False)

engine_traits = repository_rule(
    implementation = _engine_traits_impl,
    doc = "Writes traits.bzl, which says if @mujoco//:single_precision exists.",
)
