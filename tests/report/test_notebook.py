"""Execution of scenarios/notebook.ipynb and some edge-case cells in an IPython kernel."""

import base64
import io
import re
from pathlib import Path

import pytest
from PIL import Image

import soccer

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

NOTEBOOK = Path(__file__).parents[2] / "scenarios/notebook.ipynb"
EXTRA_CELLS = {
    "silenced": "figures.zone_numbers();",
    "two": "figures.zone_numbers()\nfigures.shot_geometry()",
    "later": "figures.training_curve(training, left)\nNone",
    "displayed": "display(figures.zone_numbers())",
    "inner": "figures.save_replay(soccer.replay('near', 'sway'), 'a.png')\n"
    "page = soccer.write_report(results)",
    "names": "cases = [{'arm': '<b>bold</b>', 'shooter': 'near'}]\n"
    "soccer.run(soccer.Experiment(cases=cases, runs=1, test_episodes=100))",
    "pyplot": "import matplotlib.pyplot as plt\nfigures.zone_numbers(ax=plt.subplots()[1])",
    "shown": "figures.zone_numbers()\nplt.show()",
    "closed": "figures.zone_numbers()\nplt.savefig('b.png')\nplt.close()",
    "own-plot": "plt.plot([1, 2]);",
    "open-figures": "plt.get_fignums()",
    "after-pyplot": "figures.zone_numbers().figure",
    # The sleep exceeds the delay before a progress bar appears, on any machine.
    "slow": "import time\ndef slow_update(agent, step):\n"
    "    time.sleep(0.6 * (agent.updates == 0))\n"
    "slow = soccer.train('shooter', 'sway', slow_update, 10)",
}


class RecordingClient(nbclient.NotebookClient):
    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            cell.metadata.setdefault("bars", []).append(message["content"]["data"].get("text/html"))
        return super().process_message(message, cell, index)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    directory, notebook = tmp_path_factory.mktemp("notebook"), nbformat.read(NOTEBOOK, 4)
    notebook.cells += [
        nbformat.v4.new_code_cell(text, id=name) for name, text in EXTRA_CELLS.items()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(directory / "ipython"))
        patch.delenv("MPLBACKEND", raising=False)
        RecordingClient(notebook, timeout=900).execute(cwd=directory)
    nbformat.write(notebook, directory / "executed.ipynb")  # For manual inspection.
    return {cell.id: cell for cell in notebook.cells if cell.cell_type == "code"}


def get_outputs(cell, mime_type):
    return [
        output.data[mime_type] for output in cell.outputs if mime_type in output.get("data", {})
    ]


def test_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


# One test, so that parallel workers do not each start a kernel.
def test_notebook_runs_in_new_kernel(cells):
    assert_each_plot_displays_once(cells)
    assert_replay_is_animated(cells)
    assert_results_display_as_tables(cells)
    assert_progress_bars_are_shown_and_cleared(cells)
    assert_cell_functions_compile_and_persist(cells)


def assert_each_plot_displays_once(cells):
    counts = {name: len(get_outputs(cell, "image/png")) for name, cell in cells.items()}
    counts = {name: count for name, count in counts.items() if count}
    single_plot_cells = (
        "training",
        "policy",
        "plot",
        "panels",
        "figure",
        "silenced",
        "later",
        "pyplot",
        "shown",
        "own-plot",
    )
    assert counts == dict.fromkeys((*single_plot_cells, "displayed", "after-pyplot"), 1) | {
        "two": 2
    }
    assert len(cells["plot"].outputs) == 1
    assert get_outputs(cells["open-figures"], "text/plain") == ["[]"]
    assert get_outputs(cells["two"], "image/png")[:1] == get_outputs(cells["plot"], "image/png")


def assert_replay_is_animated(cells):
    (page,) = get_outputs(cells["replay"], "text/html")
    data = base64.b64decode(re.search('base64,([^"]+)', page)[1])
    assert Image.open(io.BytesIO(data)).n_frames > 10


def assert_results_display_as_tables(cells):
    expected = {
        "evaluation": f"<td>goal</td><td>{soccer.evaluate('near', 'sway').outcomes['goal']:,}</td>",
        "results": "<td>my state &amp; update</td>",
        "names": "<td>&lt;b&gt;bold&lt;/b&gt;</td>",
        "tuning": "<td>tuned</td>",
        "ladder": "<td>sighted</td>",
        "equilibrium": "<td>best found</td>",
    }
    for name, text in expected.items():
        (page,) = get_outputs(cells[name], "text/html")
        assert text in page


def assert_progress_bars_are_shown_and_cleared(cells):
    labels = {
        "results": "Running",
        "slow": "Training",
        "tuning": "Tuning",
        "equilibrium": "Solving",
    }
    labels |= {"ladder": "Exploiting"}
    for name, label in labels.items():
        *bars, last = cells[name].metadata["bars"]
        assert bars[0].startswith(f"{label} <progress")
        assert last is None


def assert_cell_functions_compile_and_persist(cells):
    stream_texts = {
        name: "".join(output.get("text", "") for output in cell.outputs)
        for name, cell in cells.items()
    }
    assert [name for name, text in stream_texts.items() if "runs as Python" in text] == ["slow"]
    assert get_outputs(cells["again"], "text/plain") == ["True"]
