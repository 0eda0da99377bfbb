"""`kernelsmith optimize`: a model or a problem in, a package with its fastest kernels out."""

from collections.abc import Sequence
from typing import Any

from rl.config.files import load_config
from rl.config.flags import flag_sections, parse_command_line
from rl.errors import UsageError

_SUMMARY = (
    "Find kernels for SUBJECT, and write them as a package. It is a problem, a folder of them, or "
    "FILE.py:FUNCTION, which returns a module and its example inputs. A language model is asked "
    "only with --config, --model.name or --optimize.server."
)


def main(arguments: Sequence[str]) -> int:
    named = bool(arguments) and not arguments[0].startswith("-")
    flags = arguments[1:] if named else arguments
    keys = {each.partition("=")[0] for each in flags}
    if not named and not {"-h", "--help"} & keys:
        raise UsageError(
            "name the problem first: kernelsmith optimize PROBLEM, or FILE.py:FUNCTION"
        )
    given: dict[str, Any] = {}
    if {"-h", "--help", "--config"} & keys:
        given["config"], _ = parse_command_line(flags, "kernelsmith optimize SUBJECT", _SUMMARY, {})
    else:  # Key by key, as it matters which of them were named.
        given = flag_sections(flags)
        load_config(**given)  # A mistake is told before torch is imported.
    from rl.jobs import optimize

    return 0 if optimize(arguments[0], **given) else 1
