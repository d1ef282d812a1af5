"""A surface: each NAME.task in a folder is given to the agent, and its answer is written to NAME.answer.

pip install ./examples/plugin
cell agent plugin add inbox
cell agent plugin run inbox FOLDER
"""

from pathlib import Path

import cell
from cell_agent.plugins import Plugin


def answer_tasks(agent, arguments):
    if len(arguments) != 1 or not Path(arguments[0]).is_dir():
        raise cell.Invalid("give the folder that holds the .task files")
    for task in sorted(Path(arguments[0]).glob("*.task")):
        taken = task.rename(task.with_suffix(".taken"))  # first, so that a kill cannot start it twice
        result = agent.run(taken.read_text(encoding="utf-8-sig"))
        answer = result["answer"] if result["status"] == "done" else f"The run {result['run']} is {result['status']}."
        task.with_suffix(".answer").write_text(answer, encoding="utf-8")


plugin = Plugin(api=1, surfaces={"inbox": answer_tasks})
