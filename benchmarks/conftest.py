"""A shared machine has slow spells of many seconds, so the turns of a case lie minutes apart."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.callspec.params.get("turn", 0) if "[" in item.name else 0)
