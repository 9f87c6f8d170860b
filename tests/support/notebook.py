"""Running cells in a real IPython kernel."""

import nbclient
import nbformat


def run_notebook(cells, folder):
    """Returns all that they printed."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
    nbclient.execute(notebook, cwd=str(folder), timeout=240)
    return "".join(one.get("text", "") for cell in notebook.cells for one in cell.outputs)
