"""Generations of a stream's studies: `sales.gf-svm` is the newest, `sales@1.gf-svm` the first."""

import re
from collections.abc import Sequence

from sqlalchemy import Connection

from tuner.storage.naming import set_name
from tuner.storage.studies import Study, filter_by_prefix


def is_superseded(study: Study) -> bool:
    return bool(re.search(r"@\d+(\.[\w-]+)?(\.pareto)?$", study.name))


def find_earlier_generations(stored: dict[str, Study], prefix: str) -> dict[str, list[Study]]:
    """Return each earlier generation's studies by name prefix, oldest first."""
    prefixes = (f"{prefix}@{number}" for number in _list_generation_numbers(stored, prefix))
    return {name: [s for s in filter_by_prefix(stored, name) if s.is_readable] for name in prefixes}


def get_next_generation_prefix(stored: dict[str, Study], prefix: str) -> str:
    """Return the name prefix that the current studies get when superseded."""
    return f"{prefix}@{max(_list_generation_numbers(stored, prefix), default=0) + 1}"


def supersede_studies(studies: Sequence[Study], prefix: str, new_prefix: str) -> None:
    """Rename the studies from `prefix` to `new_prefix`, atomically."""

    def rename(connection: Connection) -> None:
        for study in studies:
            set_name(connection, study, new_prefix + study.name.removeprefix(prefix))

    studies[0].database.write(rename)


def _list_generation_numbers(stored: dict[str, Study], prefix: str) -> list[int]:
    pattern = re.compile(re.escape(prefix) + r"@([0-9]+)(\.|$)")
    return sorted({int(match[1]) for match in filter(None, map(pattern.match, stored))})
