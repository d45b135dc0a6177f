import json

from labkit_teach import cli
from labkit_teach.course import handouts, notebooks
from tests.labkit_teach.grading.classroom import COURSE, Work, text
from tests.labkit_teach.handing_out import hand_out


def test_it_covers_the_folder(tmp_path, capsys):
    hand_out(COURSE, tmp_path, ["1a", "2a", "2b", "3a", "4a"])
    (tmp_path / "1a_lstm_by_hand.ipynb").unlink()
    (tmp_path / "2b_additive_attention.ipynb").write_bytes(b"%PDF")
    work, (first, *_) = Work(), COURSE.parts["3a"].tasks
    work.cells[work.at(f"def {first.answer}")] |= {
        "execution_count": 99,
        "source": f"def {first.answer}(): 1",
    }
    work.save(tmp_path / "mine.ipynb")
    (path,) = COURSE.editions_folder.glob("0.2.0/4a*")
    old = json.loads(json.dumps(handouts.derive(notebooks.read(path), path.name)))
    del old["metadata"]["labkit"]["given"]
    old["cells"].append(text("Q1: a labelled answer, far from its cell."))
    (tmp_path / path.name).write_text(json.dumps(old), encoding="utf-8")

    assert cli.main(["status", str(tmp_path)]) == 0
    said = capsys.readouterr().out
    most = sum(task.points for task in COURSE.editions["4a"][-1].tasks)
    assert "1a  not started; its notebook is not in this folder" in said
    assert "2a_lstm_cell.ipynb: not started" in said and "this is a PDF" in said
    assert "3a  mine.ipynb: 4 of 5 points" in said and f"{first.exercise}: edited since its check" in said
    assert f"{path.name}: 0 of {most:g} points for code; 1 of" in said and said.count("older edition") == 1
    assert said.count("Next:") == 1


def test_a_fresh_course_has_nothing_begun_and_the_grader_s_points(tmp_path, capsys):
    for path in COURSE.find():
        (tmp_path / path.name).write_text(
            json.dumps(COURSE.parts[path.name.split("_")[0]].handout), encoding="utf-8"
        )
    assert cli.main(["status", str(tmp_path)]) == 0
    said, most = capsys.readouterr().out, sum(t.points for part in COURSE.parts.values() for t in part.tasks)
    assert said.count("not started") == len(COURSE.parts), said
    assert f"0 of {most:g} points" in said and "Next: start 0a" in said


def test_a_folder_without_notebooks_gets_a_sentence(tmp_path, capsys):
    assert cli.main(["status", str(tmp_path)]) == cli.main(["status", str(tmp_path / "none")]) == 2
    assert "holds no notebook" in capsys.readouterr().err
