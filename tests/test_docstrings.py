import inspect
import re

import pytest

import ssc_ensemble as ssc


def public_callables(module):
    for name in module.__all__:
        item = getattr(module, name)
        if inspect.ismodule(item):
            yield from public_callables(item)
        elif not issubclass(type(item), type(ssc.Stage)):
            yield item


@pytest.mark.parametrize("item", dict.fromkeys(public_callables(ssc)), ids=lambda f: f.__name__)
def test_every_public_argument_is_documented(item):
    # An entry starts a line under Args or Attributes, and may cover several names.
    entries = re.findall(r"^    (\w+(?:, \w+)*): ", inspect.getdoc(item), re.MULTILINE)
    documented = {name for entry in entries for name in entry.split(", ")}
    arguments = inspect.signature(item).parameters.values()
    named = {each.name for each in arguments if each.kind is not each.VAR_KEYWORD}
    assert documented == named
