"""Finds a model's files, in a folder or on the hub."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from rl import text_files
from rl.errors import UsageError
from rl.paths import user_path

WEIGHTS_FILE = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
# All that a model needs beside config.json and its weights. Each model has only some of them.
COMPANION_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
)
# transformers picks it for a chat with tools.
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
# Between the name of a model on the hub and a commit, branch or tag.
PIN = "@"
# Run folders of the first release store such samples, so these cannot change.
_SAMPLES, _SAMPLE_BYTES = 128, 4096


class HubUnavailable(UsageError):
    """The hub did not say whether the model exists."""


def fetch_description(name: str) -> Path:
    """The model's folder, with its config and tokenizer but perhaps no weights yet."""
    folder = user_path(name)
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UsageError(f'model.name = "{name}" is a folder without a config.json.')
        return folder.resolve()
    inside_a_folder = "/" in name and folder.parent.is_dir()
    if (
        inside_a_folder
        or folder.exists()
        or name.startswith(("/", ".", "~"))
        or name.partition(PIN)[0].count("/") > 1
    ):
        raise UsageError(f'model.name = "{name}" is not a folder.')
    config = _download(name, "config.json")
    if config is None:
        raise UsageError(
            f'model.name = "{name}" is neither a folder nor a model on the hub. '
            "Check its spelling; a private or gated model needs `hf auth login`."
        )
    for file in (*COMPANION_FILES, _TOOL_TEMPLATE):
        _download(name, file, beside=config.parent)
    return config.parent


def fetch_weights(name: str, folder: Path) -> None:
    """Complete a folder from `fetch_description`."""
    if user_path(name).is_dir():
        return
    whole = _download(name, WEIGHTS_FILE, beside=folder)
    if whole is None and _download(name, WEIGHTS_INDEX, beside=folder):
        for file in weight_files(folder):
            _download(name, file.name, beside=folder)


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS_FILE).is_file():
        return [folder / WEIGHTS_FILE]
    if not (folder / WEIGHTS_INDEX).is_file():
        raise UsageError(f"{folder} has no {WEIGHTS_FILE}. Only safetensors weights are read.")
    names = read_json(folder / WEIGHTS_INDEX).get("weight_map", {}).values()
    return [folder / name for name in sorted(set(names))]


def model_files(folder: Path) -> dict[str, Path]:
    """All that can have a say in what a model does, whether or not the folder has them."""
    names = ("config.json", *COMPANION_FILES, _TOOL_TEMPLATE)
    files = {name: folder / name for name in names}
    with contextlib.suppress(UsageError):  # A folder without weights is refused where it is loaded.
        files |= {file.name: file for file in weight_files(folder)}
    return files


def sampled_weights(name: str) -> str | None:
    """All that the first release kept of a run's model. None for one on the hub, or one that
    cannot be read."""
    digest = hashlib.sha256()
    try:
        for path in weight_files(user_path(name)):
            size = path.stat().st_size
            with path.open("rb") as file:
                for place in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                    file.seek(place)
                    digest.update(file.read(_SAMPLE_BYTES))
    except (OSError, UsageError):
        return None
    return digest.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    content = text_files.read_json(path)
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold a JSON object.")
    return content


def _download(name: str, file: str, beside: Path | None = None) -> Path | None:
    """None if there is no such file. File by file, as mirrors often cannot list a repository."""
    from huggingface_hub import constants, errors, hf_hub_download

    repository, _, pin = name.partition(PIN)
    # A cached snapshot's folder is named after its commit, which keeps the files together.
    revision = beside.name if beside else pin or None
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        return None
    except errors.LocalEntryNotFoundError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        # Without an answer, a file that is not cached beside the others is taken not to exist.
        if status == 404 or (beside and (status is None or constants.HF_HUB_OFFLINE)):
            return None
        answer = f"answered {status}" if status else "cannot be reached"
        raise HubUnavailable(
            f'model.name = "{name}" is not a folder, is not cached, and the hub {answer}.'
        ) from None
    except errors.EntryNotFoundError:
        return None
    except (OSError, errors.HfHubHTTPError) as error:
        raise HubUnavailable(f'{file} of "{name}" did not download: {error}') from None
