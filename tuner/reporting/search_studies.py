"""The studies that make up one search."""

import re
from collections import Counter

from tuner.storage.studies import Study, filter_by_prefix, get_study_sort_key, load_all_studies


def get_study_prefix(study: Study) -> str:
    """Return the search's name. A study that has been renamed counts as a separate search."""
    suffix_pattern = rf"\.{re.escape(study.settings.model)}(-[\w-]+)?(\.pareto)?$"
    return re.sub(suffix_pattern, "", study.name)


def find_search_studies(study: Study) -> dict[str, Study]:
    """Return the studies whose scores compare with this one's, best first, by a short name."""
    prefix, settings = get_study_prefix(study), study.settings

    def is_comparable(other: Study) -> bool:
        if not (other.is_readable and other.settings.protocol == settings.protocol):
            return False
        if other.settings.groups_tied_rows != settings.groups_tied_rows:
            return False
        fingerprints, other_fingerprints = (
            {s.fingerprint, *s.former_fingerprints} for s in (settings, other.settings)
        )
        return other.id != study.id and bool(fingerprints & other_fingerprints)

    others = filter(is_comparable, filter_by_prefix(load_all_studies(study.database), prefix))
    studies = sorted([study, *others], key=get_study_sort_key, reverse=True)
    counts = Counter(member.settings.model for member in studies)

    def get_short_name(member: Study) -> str:
        is_unique = counts[member.settings.model] == 1
        return member.settings.model if is_unique else member.name.removeprefix(f"{prefix}.")

    return {get_short_name(member): member for member in studies}
