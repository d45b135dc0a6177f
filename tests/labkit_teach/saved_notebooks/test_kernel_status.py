import os

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from labkit_teach import cli
from labkit_teach.course import Course, notebooks
from tests.labkit_teach.handing_out import hand_out


@pytest.mark.slow
def test_a_student_s_sitting(tmp_path, capsys):
    course = Course.built_in()
    hand_out(course, tmp_path, ["3a", "2a"])
    part, (given,) = course.parts["3a"], tmp_path.glob("3a*")
    first, second, _ = part.tasks
    mine, path = notebooks.read(given), tmp_path / "renamed.ipynb"
    home = next(cell for cell in mine.cells if f"def {first.answer}" in cell.source)
    home.source = next(cell.source for cell in part.worked.cells if cell.id == home.id)
    home.source = home.source.replace("### BEGIN SOLUTION", "").replace("### END SOLUTION", "")
    next(cell for cell in mine.cells if cell.id == part.questions[0].cell_id).source = "Because."
    notebooks.write(mine, path)
    client = NotebookClient(mine, kernel_name="python3", resources={"metadata": {"path": str(tmp_path)}})

    def run(source="lab.status()"):
        mine.cells.append(new_code_cell(source))
        shown = client.execute_cell(mine.cells[-1], len(mine.cells) - 1).outputs
        mine.cells.pop()
        return "".join(each.get("text") or each.data["text/plain"] for each in shown)

    with client.setup_kernel(env=os.environ | {"JPY_SESSION_NAME": str(given)}):
        for number, cell in enumerate(mine.cells):
            client.execute_cell(cell, number)
        notebooks.write(mine, path)
        said = run()
        assert "Part 3a: 1 of 5 points for code; 1 of" in said and "renamed.ipynb, as last saved" in said
        assert f"Next: answer {second.answer}" in said and "Unanswered: Question 2" in said
        assert "Borrowed" in said
        assert "'labkit_teach.grading'" not in run("import sys; print(list(sys.modules))")

        run(f"def {first.answer}(*given): return 0")
        said = run()
        assert "0 of 5" in said and f"{first.exercise}: wrong" in said and "Unsaved" in said
        assert "Nothing was packed" in run("lab.hand_in()")
        run(home.source)
        assert "1 of 5" in run("lab.hand_in()") and path.with_suffix(".zip").exists()

        use = f"lab.use({first.exercise!r}, {first.answer}"
        run(f"part = {use}, borrow=True)\nmodel = torch.nn.Linear(1, 1)\nlab.record_training(model)")
        assert f"though your own answer earns points: {first.exercise}." in run()
        run(f"lab = labkit.start()\npart = {use})")
        said = run()
        assert f"still labelled [labkit's own {first.exercise}]." in said and "earns no points" in said
        run("model = torch.nn.Linear(1, 1)")
        assert "still labelled" not in run()

        said = run(f"del {first.answer}\nlab.status()")
        assert "1 of 5" in said and "not run since" in said and "Next: run the cells from the top" in said

        assert cli.main(["status", str(tmp_path)]) == 0
        said = capsys.readouterr().out
        assert "renamed.ipynb: 1 of 5" in said and "Borrowed" in said
        run(home.source)
        home.source += "\n    pass"
        notebooks.write(mine, path)
        assert cli.main(["status", str(tmp_path)]) == 0
        assert f"{first.exercise}: edited since its check" in capsys.readouterr().out

        path.unlink()
        given.unlink()
        said = run()
        assert "Part 3a: 1 of 5" in said and "cannot be found" in said
        assert "On Colab" in run("lab.hand_in()")
