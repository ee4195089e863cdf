import json
import subprocess
import sys

import pytest

import carprice
from tests.conftest import ROOT
from tests.test_docs import find_code_blocks

# Runs the manual's cells, and reports what they changed in the process.
NOTEBOOK_RUNNER = """
import gc, json, logging, os, signal, sys
import carprice
loaded_libraries = sorted({"numpy", "pandas", "pyarrow", "sqlalchemy", "scrapy", "sklearn"} & sys.modules.keys())
import pandas, sklearn

def get_state():
    handlers = [len(logging.getLogger(name).handlers) for name in ("", "carprice")]
    return [dict(os.environ), os.getcwd(), gc.get_threshold(), handlers, signal.getsignal(signal.SIGINT)]

state = get_state()
cells = {"print": lambda *values: None}
exec(sys.stdin.read(), cells)
print(json.dumps({
    "loaded_libraries": loaded_libraries,
    "is_state_unchanged": state == get_state(),
    "value_count": int(cells["values"]["value"].count()),
    "residual_count": int(cells["typed"]["residual"].count()),
    "has_deals": not cells["deals"].empty,
    "has_good_scores": bool(cells["scores"].min() > 0.7),
}))
"""


def test_notebook_page_runs_silently_and_changes_no_global_state(carprice):
    process = subprocess.run(
        [sys.executable, "-c", NOTEBOOK_RUNNER],
        input="\n".join(find_code_blocks(ROOT / "docs/python.md", "python")),
        cwd=carprice.directory,
        env=carprice.env,
        capture_output=True,
        text=True,
    )

    assert process.stderr == ""
    assert json.loads(process.stdout) == {
        "loaded_libraries": [],
        "is_state_unchanged": True,
        "value_count": 20,
        "residual_count": 2,
        "has_deals": True,
        "has_good_scores": True,
    }


@pytest.mark.parametrize("name", carprice.__all__)
def test_public_name_is_documented(name):
    assert getattr(carprice, name).__doc__
    assert name in dir(carprice)


def test_unknown_attribute_raises_attribute_error():
    with pytest.raises(AttributeError, match="conect"):
        carprice.conect  # noqa: B018
