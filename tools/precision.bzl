"""Declares MuJoCo's precision flag, for the modules that stand in for upstream's."""

_bool_flag = rule(
    implementation = lambda _ctx: [],
    build_setting = config.bool(flag = True),
)

def precision_flag(name):
    """Declares the bool flag `name` and the config_setting `name`_is_set."""
    _bool_flag(name = name, build_setting_default = False)
    native.config_setting(name = name + "_is_set", flag_values = {name: "true"})
