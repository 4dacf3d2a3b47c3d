"""The base class of config sections, and config-relative paths.

Config modules import no NumPy, so that `somstream check` starts quickly.
"""

from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from somstream.core.errors import format_suggestions


class ConfigSection(BaseModel):
    """An immutable config section in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known_keys:
                    raise ValueError(f'unknown key "{key}".{format_suggestions(str(key), known_keys)}')
        return data


def resolve_config_path(path: Path | str, info: ValidationInfo) -> Path:
    """Return `path` relative to the `config_directory` of the validation context."""
    config_directory: Path = (info.context or {}).get("config_directory", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot contain a NUL character.")
    return config_directory / expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _validate_file_exists(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}. Paths are relative to the config file.")
    return path


ConfigPath = Annotated[Path, AfterValidator(resolve_config_path)]
ConfigFile = Annotated[ConfigPath, AfterValidator(_validate_file_exists)]
