"""Find what `--config` names: a file on any storage, or a preset that ships in the package."""

from importlib import resources

from personas.errors import SettingsError
from personas.filesystem import files
from personas.filesystem.locations import absolute


def read_config(name: str | None) -> bytes:
    if name is None:
        return b""
    if files.is_file(location := absolute(name)):
        return files.read(location)
    shipped = resources.files("personas").joinpath("presets").iterdir()
    presets = {file.name.removesuffix(".yaml"): file for file in shipped}
    if name not in presets:
        raise SettingsError(
            f"there is no settings file at {name}, "
            f"and the presets are {', '.join(sorted(presets))}; check --config"
        )
    return presets[name].read_bytes()
