"""A pytest plugin: which tests share a process, in what order they start, and how long each file took."""

from collections import Counter

import pytest

# These share the operator and its Platform. Any other file is a group by itself.
WITH_THE_OPERATOR = "test_operator", "test_operator_resources"
# So that no lane starts a long group when the others are about to end. The rest follow by name.
LONGEST_FIRST = [
    "test_operator",
    "test_kubernetes_agents",
    "test_services",
    "test_chart",
    "test_profiles",
    "test_managed_pods",
    "test_evaluation",
    "test_lfx",
    "test_flows",
    "test_machines",
    "test_mesh",
    "test_postgres",
    "test_spicedb",
    "test_temporal",
    "test_sdk_outside",
    "test_dist",
    "test_generated_requests",
]
NEVER_IDLE = {"kubernetes", "operator", "s3", "server", "temporal"}
FILES_SHOWN = 25


def group_of(item):
    return WITH_THE_OPERATOR[0] if item.path.stem in WITH_THE_OPERATOR else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group's tests share their servers, so they run in one lane."""
    places = {group: place for place, group in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(group_of(item), len(places)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """A lane ends the session's fixtures when its next group has no use for one that works even when idle."""

    def needs(test):
        neighbours = (it for it in item.session.items if group_of(it) == group_of(test))
        return {name for it in neighbours for name in it.fixturenames} & NEVER_IDLE

    if nextitem and group_of(nextitem) != group_of(item) and needs(item) - needs(nextitem):
        return item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return None


def pytest_terminal_summary(terminalreporter):
    seconds = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds[report.location[0]] += report.duration
    terminalreporter.section(f"slowest files, with their fixtures ({seconds.total():.0f}s in all)")
    for file, taken in seconds.most_common(FILES_SHOWN):
        terminalreporter.line(f"{taken:5.0f}s {file}")
